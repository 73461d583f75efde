package e2e_test

import (
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/testhost"
)

// Each line goes to the real GNU timeout too. Its status is stated as well, so that the two
// cannot agree by both failing. A command that sets a trap gets 2 s in which to do so.
func TestTimeoutMatchesGNU(t *testing.T) {
	t.Parallel()
	testhost.Once(t)
	for line, want := range map[string]string{
		`600 echo hello`:                  "hello 0",
		`1d sh -c 'exit 7'`:               "7",
		`0 sleep 0.1`:                     "0",
		`inf true`:                        "0",
		`1e-1 sleep 600`:                  "124",
		`.002m sleep 600`:                 "124",
		`-- 600 echo -v --help`:           "-v --help 0",
		`--foreground -v 0.1s sleep 600`:  "124",
		`--preserve-status 0.1 sleep 600`: "143",
		`--pres --sig=HUP 0.1 sleep 600`:  "129",
		`-s INT 0.1 sleep 600`:            "124",
		`-s9 0.1 sleep 600`:               "137",
		`--signal sigusr1 --preserve-status 0.1 sleep 600`:                          "138",
		`-k 600 0.1 sleep 600`:                                                      "124",
		`-k 0.1 2 sh -c 'trap "" TERM; exec sleep 600'`:                             "137",
		`--kill-after=0.1 --preserve-status 2 sh -c 'trap "" TERM; exec sleep 600'`: "137",
		`2 sh -c 'trap "echo bye; exit 0" TERM; sleep 600 & wait'`:                  "bye 124",
		`--preserve-status 2 sh -c 'trap "exit 3" TERM; sleep 600 & wait'`:          "3",
		`--preserve-status 2 sh -c 'kill -STOP $$'`:                                 "143",
		`600 sh -c 'kill -USR1 $$'`:                                                 "138",
		`600 sh -c 'exit 124'`:                                                      "124",
		`600 cat <<<typed`:                                                          "typed 0",
		`600 no-such-command`:                                                       "127",
		`600 /etc/passwd`:                                                           "126",
		`600`:                                                                       "125",
		`soon true`:                                                                 "125",
		`1h30m true`:                                                                "125",
		`-- -1 true`:                                                                "125",
		`-k never 1 true`:                                                           "125",
		`-s NOPE 1 true`:                                                            "125",
		`--bogus 1 true`:                                                            "125",
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			a := newArena(t)
			for _, program := range []string{"timeout", "cgrun timeout"} {
				got := a.run("0", "bash", "-c", program+" "+line+"; echo $?")
				if strings.Join(strings.Fields(got.stdout), " ") != want {
					t.Errorf("%s printed %q and %q, want %q", program, got.stdout, got.stderr, want)
				}
			}
		})
	}
}
