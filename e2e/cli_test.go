package e2e_test

import "strings"

func init() {
	// refuses TEXT ARG... requires cgrun to exit with 125 and one line that contains the text.
	commands["refuses"] = func(s *script, neg bool, args []string) {
		s.usage(!neg && len(args) > 0, "refuses TEXT [ARG...]")
		s.status(false, append([]string{"125", "cgrun"}, args[1:]...))
		message := s.ts.ReadFile("stderr")
		if strings.Count(message, "\n") != 1 || !strings.HasPrefix(message, "cgrun: ") || !strings.Contains(message, args[0]) {
			s.ts.Fatalf("want one line with %q", args[0])
		}
	}
}
