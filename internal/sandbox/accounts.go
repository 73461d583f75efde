package sandbox

import (
	"context"
	"os"
	"strconv"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/trusted"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// maxAccountFile bounds /etc/passwd and /etc/group. A larger one is shown as it is.
const maxAccountFile = 4 << 20

// addAccount gives the sandbox's user and group their names, if those come from a directory
// service. The service's socket is not shown, since it answers much more than that.
func (s *Sandbox) addAccount(b *view.Builder) {
	gid := os.Getgid()
	if s.User != nil {
		gid = s.User.GID
	}
	s.addAccountLine(b, "passwd", strconv.Itoa(b.UID))
	s.addAccountLine(b, "group", strconv.Itoa(gid))
}

// addAccountLine covers a file in /etc with a copy that has a line for id, if it lacks one.
func (s *Sandbox) addAccountLine(b *view.Builder, database, id string) {
	file, err := b.Files.Resolve("/etc/" + database)
	if err != nil || !file.IsFile() || file.Info.Size() > maxAccountFile || b.View.Access(file.Path) != view.ReadOnly {
		return
	}
	content, err := b.Files.ReadHead(file.Path, maxAccountFile)
	if err != nil || accountLine(string(content), id) != "" {
		return
	}
	getent, err := trusted.Find("getent", trusted.Dirs())
	if err != nil {
		return
	}
	// getent fails for an id that has no name outside the sandbox either.
	answer, _ := trusted.Command{Path: getent, Args: []string{database, id}, User: s.User}.Run(context.Background())
	if line := accountLine(string(answer), id); line != "" {
		b.View.Add(view.Entry{Kind: view.OwnFile, Path: file.Path, Source: line + "\n" + string(content), IsFile: true, RemountReadOnly: true})
	}
}

// accountLine returns the line for an id, without its password.
func accountLine(lines, id string) string {
	for line := range strings.Lines(lines) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 4); len(fields) == 4 && fields[2] == id {
			fields[1] = "x"
			return strings.Join(fields, ":")
		}
	}
	return ""
}
