package view_test

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/fakehost"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
	"github.com/cgrun/cgrun/pkg/report"
)

type noGuard struct{}

func (noGuard) Discover()      {}
func (noGuard) Protect() error { return nil }

// A scene is a host, a policy, and what should come of them.
type scene struct {
	// files are added to a host with a merged /usr, and a project in ann's home.
	files        []string
	policy       view.Policy
	dir, command string
	// environ has the caller's variables.
	environ []string
	// want is how the view differs from the default one.
	want []string
}

func (s scene) build() (*view.Builder, error) {
	files := fakehost.New(append([]string{
		"/usr/bin/sh = #!", "/bin -> usr/bin", "/etc/hosts", "/tmp/", "/home/ann/.ssh/id", "/home/ann/project/",
	}, s.files...)...)
	caller := view.Caller{UID: fakehost.UID, Home: "/home/ann", AccountHome: "/home/ann", CurrentDir: "/", SearchPath: "/usr/bin", Environ: s.environ}
	for _, entry := range s.environ {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			caller.SearchPath = path
		}
	}
	b := view.New(files, s.policy, caller, cmp.Or(s.dir, "/home/ann/project"))
	if err := b.AddDefaults(noGuard{}, []string{cmp.Or(s.command, "sh")}, func() []hostfs.Private { return nil }); err != nil {
		return nil, err
	}
	return b, b.Finish(b.Dir.Path)
}

func (s scene) lines(t *testing.T) []string {
	t.Helper()
	b, err := s.build()
	must.Do(t, err)
	return fakehost.Describe(b)
}

func TestTheDefaultView(t *testing.T) {
	want := []string{
		"symlink /bin usr/bin", "dev /dev", "ro /etc", "tmpfs /home/ann", "rw /home/ann/project", "proc /proc",
		"tmpfs /run", "tmpfs /tmp", "ro /usr", "symlink /var/run ../run", "tmpfs /var/tmp",
	}
	if got := (scene{}).lines(t); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPolicyBecomesMounts(t *testing.T) {
	const project = "/home/ann/project"
	for name, s := range map[string]scene{
		"a path behind a link appears at its real place": {
			files: []string{"/srv/data/", "/data -> srv/data"}, policy: view.Policy{ReadOnly: []string{"/data"}},
			want: []string{"+symlink /data srv/data", "+ro /srv/data"},
		},
		"the parents of a hidden file cannot be renamed": {
			files: []string{project + "/a/key"}, policy: view.Policy{Hidden: []string{"a/key"}},
			want: []string{"+rw " + project + "/a", "+hidden " + project + "/a/key", "+watch " + project + "/a/key"},
		},
		"what is not shown needs no hiding": {policy: view.Policy{Hidden: []string{"~/.ssh"}}},
		"an absent path is only watched":    {policy: view.Policy{Hidden: []string{".env"}}, want: []string{"+watch " + project + "/.env"}},
		"the project can be read-only":      {policy: view.Policy{ReadOnly: []string{"."}}, want: []string{"-rw " + project, "+ro " + project}},
		"a link in the project may restrict": {
			files: []string{project + "/real/", project + "/docs -> real"}, policy: view.Policy{ReadOnly: []string{"docs"}},
			want: []string{"+ro " + project + "/real", "+watch " + project + "/docs", "+watch " + project + "/real"},
		},
		"the host's network brings its resolver": {
			files: []string{"/etc/resolv.conf -> ../run/resolv.conf", "/run/resolv.conf"}, policy: view.Policy{HostNetwork: true},
			want: []string{"+ro /run/resolv.conf"},
		},
		"a script brings its interpreter's installation": {
			files: []string{"/srv/tool = #!/srv/py/bin/python3", "/srv/py/bin/python3 = #!"}, command: "/srv/tool",
			want: []string{"+ro /srv/py", "+ro /srv/tool"},
		},
		"another root is split to make room for mount points": {
			files: []string{"/image/usr/lib/", "/image/var/db/"}, policy: view.Policy{Rootfs: "/image"},
			want: []string{"-symlink /bin usr/bin", "-ro /etc", "-ro /usr", "+dir /", "+ro /usr /image/usr", "+dir /var", "+ro /var/db /image/var/db"},
		},
	} {
		if got := fakehost.Difference((scene{}).lines(t), s.lines(t)); !slices.Equal(got, s.want) {
			t.Errorf("%s: got %q, want %q", name, got, s.want)
		}
	}
}

func TestARefusalHasACodeAndAField(t *testing.T) {
	planted := []string{"/home/ann/project/out -> ../.ssh", "/home/ann/project/run -> /srv/tool", "/srv/tool = #!"}
	for _, c := range []struct {
		scene
		code  report.Code
		field fault.Field
	}{
		{scene{dir: "/absent"}, report.CodeInvalid, fault.Dir},
		{scene{dir: "/home/ann"}, report.CodeUnsafe, fault.Dir},
		{scene{files: planted, dir: "/home/ann/project/out"}, report.CodeUnsafe, fault.Dir},
		{scene{files: planted, command: "./run"}, report.CodeUnsafe, fault.Command},
		{scene{files: planted, policy: view.Policy{ReadOnly: []string{"out"}}}, report.CodeUnsafe, fault.ReadOnly},
		{scene{files: planted, policy: view.Policy{Rootfs: "out"}}, report.CodeUnsafe, fault.Rootfs},
		{scene{policy: view.Policy{Writable: []string{"absent"}}}, report.CodeInvalid, fault.Writable},
		{scene{policy: view.Policy{Tmpfs: []string{"absent"}}}, report.CodeInvalid, fault.Tmpfs},
		{scene{policy: view.Policy{Hidden: []string{"$HOME/.ssh"}}}, report.CodeInvalid, fault.Hidden},
		{scene{policy: view.Policy{ReadOnly: []string{"~/*.absent"}}}, report.CodeInvalid, fault.ReadOnly},
		{scene{files: planted, policy: view.Policy{ReadOnly: []string{"o*"}}}, report.CodeUnsafe, fault.ReadOnly},
		{scene{policy: view.Policy{State: []string{"~/../bob"}}}, report.CodeInvalid, fault.State},
		{scene{policy: view.Policy{State: []string{"~/.ssh/id"}}}, report.CodeInvalid, fault.State},
		{scene{policy: view.Policy{State: []string{"~/.tool"}, ReadOnly: []string{"~"}}}, report.CodeInvalid, fault.State},
		{scene{policy: view.Policy{Hidden: []string{"/"}}}, report.CodeInvalid, fault.Hidden},
	} {
		_, err := c.build()
		if got, ok := errors.AsType[*report.Error](err); !ok || got.Code != c.code || got.Field != string(c.field) {
			t.Errorf("%+v: got %#v", c, err)
		}
	}
}
