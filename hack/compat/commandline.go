package main

import (
	"fmt"
	"go/ast"
	"go/token"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

// A command line is described by lines of these forms, each of which is checked by calling the binary:
//
//	profile show          the verb exists
//	list --all            the verb has this switch
//	list -a               the same, for a short form
//	list --state VALUE    the verb has this flag, which takes a value
//	list -a, --all        the help says that these are one flag
//
// Every call asks for help, so that the verb parses its flags and does nothing else.

// helpEntry matches the start of a flag's entry in a help text.
var helpEntry = regexp.MustCompile(`(?m)^(?:  (-\w), | {6})(--[\w-]+)`)

// holds reports whether a line of a description is true of the binary.
func (b binary) holds(line string) bool {
	words := strings.Fields(line)
	i := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") })
	if i < 0 {
		// For a verb that does not exist, cgrun prints the help of the one above it.
		help := b.help(words)
		return help != "" && help != b.help(words[:len(words)-1])
	}
	verb, flag := words[:i], words[i]
	switch {
	case i == len(words)-1:
		return b.parses(verb, flag)
	case words[i+1] == "VALUE":
		return b.parses(verb, flag, "1") && !b.parses(verb, flag)
	}
	return slices.ContainsFunc(helpEntry.FindAllStringSubmatch(b.help(verb), -1), func(entry []string) bool {
		return entry[1]+"," == flag && entry[2] == words[i+1]
	})
}

// help returns the help of a verb, or nothing if cgrun fails to print one.
func (b binary) help(verb []string) string {
	text, err := b.command(append([]string{"help"}, verb...)...).Output()
	if err != nil {
		return ""
	}
	if slices.Equal(verb, []string{"run"}) {
		// Its own help has only the common flags.
		all, _ := b.command("help", "flags").Output()
		text = append(text, all...)
	}
	return string(text)
}

// parses reports whether the verb accepts the arguments.
func (b binary) parses(verb []string, args ...string) bool {
	first := []string{"--help"}
	if verb[0] == "run" {
		first = append(first, "--history=false") // A bad flag would otherwise leave the record of a refusal.
	}
	return b.command(slices.Concat(verb, first, args)...).Run() == nil
}

// describe returns the lines that describe the binary's command line. Hidden verbs and flags are in no
// help text, so it also tries each of the words as one.
func (b binary) describe(words []string) ([]string, error) {
	var lines []string
	for _, verb := range b.verbsBelow(nil, words) {
		flags, err := b.describeFlags(verb, words)
		if err != nil {
			return nil, err
		}
		lines = append(append(lines, verb), flags...)
	}
	return lines, nil
}

// verbsBelow returns the verbs at any depth below parent, such as "profile" and "profile show".
func (b binary) verbsBelow(parent, words []string) (verbs []string) {
	// The shell completion offers the verbs that are not hidden, each followed by a tab.
	offers, _ := b.command(slices.Concat([]string{"__complete"}, parent, []string{""})...).Output()
	var shown []string
	for line := range strings.Lines(string(offers)) {
		if name, _, ok := strings.Cut(line, "\t"); ok {
			shown = append(shown, name)
		}
	}
	exists := func(name string) bool { return b.holds(strings.Join(parent, " ") + " " + name) }
	if !slices.ContainsFunc(shown, exists) {
		return nil
	}
	for _, name := range sortedSet(slices.Concat(shown, words)) {
		if exists(name) {
			verb := append(slices.Clone(parent), name)
			verbs = append(append(verbs, strings.Join(verb, " ")), b.verbsBelow(verb, words)...)
		}
	}
	return verbs
}

func (b binary) describeFlags(verb string, words []string) (lines []string, err error) {
	var shown, candidates []string
	for _, entry := range helpEntry.FindAllStringSubmatch(b.help(strings.Fields(verb)), -1) {
		shown = append(shown, entry[2])
		if entry[1] != "" {
			lines = append(lines, verb+" "+entry[1]+", "+entry[2])
		}
	}
	for _, word := range words {
		candidates = append(candidates, "--"+word)
	}
	for letter := 'a'; letter <= 'z'; letter++ {
		candidates = append(candidates, "-"+string(letter), "-"+strings.ToUpper(string(letter)))
	}
	for _, flag := range sortedSet(append(candidates, shown...)) {
		// The value 1 suits a switch, a number, a duration, a size and a signal alike.
		switch line := verb + " " + flag; {
		case !b.parses(strings.Fields(verb), flag+"=1"):
			if slices.Contains(shown, flag) {
				return nil, fmt.Errorf("cannot describe %q, which rejects the value 1", line)
			}
		case b.holds(line):
			lines = append(lines, line)
		default:
			lines = append(lines, line+" VALUE")
		}
	}
	return lines, nil
}

// wordsIn returns the strings that could name a verb or a flag, from the packages that declare those.
func wordsIn(source []*packages.Package) (words []string) {
	// A flag's table may put a short form before the name, and "=" after it.
	name := regexp.MustCompile(`^"(?:\w,)?([a-z][a-z0-9-]+)=?"$`)
	for _, p := range source {
		if !strings.HasPrefix(p.PkgPath, module+"/cmd/") && !strings.HasPrefix(p.PkgPath, module+"/internal/config") {
			continue
		}
		for _, file := range p.Syntax {
			for node := range ast.Preorder(file) {
				if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
					if match := name.FindStringSubmatch(literal.Value); match != nil {
						words = append(words, match[1])
					}
				}
			}
		}
	}
	return sortedSet(words)
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
