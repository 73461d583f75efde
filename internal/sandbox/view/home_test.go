package view_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/fakehost"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

// spelledOut returns lines with "~" and "@" replaced by ann's home and her project.
func spelledOut(lines ...string) []string {
	lines = slices.Clone(lines)
	for i, line := range lines {
		lines[i] = strings.NewReplacer("~", "/home/ann", "@", "/home/ann/project").Replace(line)
	}
	return lines
}

// checkScenes compares the mounts of scenes whose paths are written as for spelledOut.
func checkScenes(t *testing.T, scenes map[string]scene) {
	t.Helper()
	for name, s := range scenes {
		s.files, s.environ = spelledOut(s.files...), spelledOut(s.environ...)
		got := slices.DeleteFunc(fakehost.Difference((scene{}).lines(t), s.lines(t)), func(line string) bool { return strings.HasPrefix(line, "+watch") })
		if want := spelledOut(s.want...); !slices.Equal(got, want) {
			t.Errorf("%s:\n got %q\nwant %q", name, got, want)
		}
	}
}

func TestPatterns(t *testing.T) {
	hide := func(patterns ...string) view.Policy { return view.Policy{Hidden: patterns} }
	keys := []string{"@/a.pem", "@/.b.pem", "@/c.key", "@/sub/d.pem", "@/loop -> ."}
	checkScenes(t, map[string]scene{
		"one directory":                {files: keys, policy: hide("*.pem"), want: []string{"+hidden @/.b.pem", "+hidden @/a.pem"}},
		"any depth":                    {files: keys, policy: hide("**/?.pem"), want: []string{"+hidden @/a.pem", "+rw @/sub", "+hidden @/sub/d.pem"}},
		"a name at any depth":          {files: keys, policy: hide("**/d.pem"), want: []string{"+rw @/sub", "+hidden @/sub/d.pem"}},
		"all of a directory":           {files: keys, policy: hide("sub/**"), want: []string{"+hidden @/sub"}},
		"alternatives":                 {files: keys, policy: hide("[!.].{pem,key}"), want: []string{"+hidden @/a.pem", "+hidden @/c.key"}},
		"from the root":                {files: keys, policy: hide("/h*/*/project/c.*"), want: []string{"+hidden @/c.key"}},
		"a name that exists":           {files: []string{"@/[id].tsx", "@/i.tsx"}, policy: hide("[id].tsx"), want: []string{"+hidden @/[id].tsx"}},
		"below a name that exists":     {files: []string{"@/[id]/a.pem"}, policy: hide("[id]/*.pem"), want: []string{"+rw @/[id]", "+hidden @/[id]/a.pem"}},
		"a file named for the pattern": {files: []string{"@/*.pem", "@/a.pem"}, policy: hide("*.pem"), want: []string{"+hidden @/*.pem", "+hidden @/a.pem"}},
		"a named path is an exception": {
			files: []string{"@/.env", "@/.env.example"}, policy: view.Policy{Hidden: []string{".env*"}, ReadOnly: []string{".env.example"}},
			want: []string{"+hidden @/.env", "+ro @/.env.example"},
		},
		"hiding wins among patterns": {
			files: keys, policy: view.Policy{Hidden: []string{"a.*"}, ReadOnly: []string{"?.*"}}, want: []string{"+hidden @/a.pem", "+ro @/c.key"},
		},
		"optional paths": {
			files:  []string{"~/there", "@/-x"},
			policy: view.Policy{ReadOnly: []string{"-~/there", "-~/absent", "-~/*.absent", "-x"}, Writable: []string{"-/absent"}, Tmpfs: []string{"-./absent"}},
			want:   []string{"+ro @/-x", "+ro ~/there"},
		},
	})
}

func TestHidingNothingIsNeverSilent(t *testing.T) {
	for path, want := range map[string]string{
		"*.key": "**/*.key would look", "sub/*.pem": "matches nothing", "[ab": "matches nothing", ".evn": "write Spec.Sandbox.Hidden=-./.evn",
		"sub/$NAME": "hid nothing", "[ab].pem": "name of that one file", "a.pem": "", "-./*.key": "", "-./.env": "", "~/.aws": "",
	} {
		b, err := scene{files: spelledOut("@/a.pem", "@/[ab].pem", "@/sub/c.key"), policy: view.Policy{Hidden: []string{path}}}.build()
		must.Do(t, err)
		if got := strings.Join(append(b.Warnings, b.IdleHiding()...), "\n"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}

func TestKeptDirectories(t *testing.T) {
	state := view.Policy{State: []string{"~/.config/tool"}}
	const kept = "+rw ~/.config/tool ~/.local/state/cgrun/projects/3@/.config%2Ftool"
	checkScenes(t, map[string]scene{
		"the user's own state is not shown": {files: []string{"~/.config/tool/hook"}, policy: state, want: []string{kept}},
		"unless it is asked for": {
			files: []string{"~/.config/tool/"}, policy: view.Policy{State: state.State, Writable: state.State}, want: []string{"+rw ~/.config/tool"},
		},
		"a linked file is brought in": {
			files:  []string{"~/.config/tool/rules -> ../../dotfiles/rules", "~/dotfiles/rules"},
			policy: view.Policy{State: state.State, ReadOnly: []string{"~/.config/tool/rules"}},
			want:   []string{kept, "+ro ~/.config/tool/rules ~/dotfiles/rules", "+ro ~/dotfiles/rules"},
		},
		"a program is installed among its state": {
			files: []string{"~/.config/tool/app/now -> 2", "~/.config/tool/app/2/tool = #!"}, policy: state, command: "/home/ann/.config/tool/app/now/tool",
			want: []string{kept, "+tmpfs ~/.config/tool/app", "+ro ~/.config/tool/app/2/tool", "+symlink ~/.config/tool/app/now 2"},
		},
	})

	lines := scene{files: spelledOut("~/.m2/"), policy: view.Policy{Cache: true, Writable: []string{"~/.m2"}}, environ: []string{"XDG_CACHE_HOME=/disk"}}.lines(t)
	for _, want := range spelledOut("rw ~/.cache /disk/cgrun/sandbox/3@", "rw ~/go/pkg /disk/cgrun/packages/3@/go%2Fpkg", "rw ~/.m2") {
		if !slices.Contains(lines, want) {
			t.Errorf("%q lacks %q", lines, want)
		}
	}
	if strings.Contains(strings.Join(lines, "\n"), ".m2/repository") {
		t.Errorf("%q covers the real cache that was asked for", lines)
	}
}

func TestToolchains(t *testing.T) {
	on := view.Policy{Toolchains: true}
	const uv, node = "~/.local/share/uv/", "~/.nvm/versions/node/v22/"
	checkScenes(t, map[string]scene{
		"only when asked": {files: []string{"~/.pyenv/versions/3/"}},
		"pyenv":           {files: []string{"~/.pyenv/versions/3/", "~/.pyenv/shims/", "~/.pyenv/.git/config"}, policy: on, want: []string{"+ro ~/.pyenv/shims", "+ro ~/.pyenv/versions"}},
		"uv": {
			files: []string{
				uv + "python/3/bin/python = #!", uv + "credentials/token", "~/.local/bin/uv", "~/.local/bin/deploy = #!",
				"~/.local/bin/python -> ../share/uv/python/3/bin/python", "~/.local/bin/other -> deploy",
			},
			policy: on, want: []string{"+symlink ~/.local/bin/python ../share/uv/python/3/bin/python", "+ro ~/.local/bin/uv", "+ro " + uv + "python"},
		},
		"nvm":  {files: []string{node + "bin/node", node + "etc/npmrc"}, policy: on, want: []string{"+ro ~/.nvm/versions", "+hidden " + node + "etc/npmrc"}},
		"asdf": {files: []string{"~/.asdf/installs/", "~/.tool-versions"}, policy: on, want: []string{"+ro ~/.asdf/installs", "+ro ~/.tool-versions"}},
		"mise": {files: []string{"/data/mise/installs/", "~/.config/mise/config.toml"}, environ: []string{"XDG_DATA_HOME=/data"}, policy: on, want: []string{"+ro /data/mise/installs"}},
		"rustup": {
			files: []string{"~/.cargo/bin/", "~/.cargo/credentials.toml", "/rust/toolchains/"}, environ: []string{"RUSTUP_HOME=/rust"}, policy: on,
			want: []string{"+ro ~/.cargo/bin", "+ro /rust/toolchains"},
		},
		"go": {files: []string{"~/sdk/go1.26/", "~/sdk/android/", "~/go/bin/", "~/go/src/"}, policy: on, want: []string{"+ro ~/go/bin", "+ro ~/sdk/go1.26"}},
		"the active environment": {
			files:   []string{"~/envs/a/pyvenv.cfg", "~/envs/a/pip.conf", "~/envs/a/bin/python -> /py/bin/python3", "/py/bin/python3 = #!"},
			environ: []string{"VIRTUAL_ENV=~/envs/a"}, policy: on, want: []string{"+ro ~/envs/a", "+hidden ~/envs/a/pip.conf", "+ro /py"},
		},
		"a root that is home":     {files: []string{"~/bin/deploy"}, environ: []string{"GOPATH=~"}, policy: on},
		"a link out of a root":    {files: []string{"~/.nvm/alias -> ../.ssh", "~/.tool-versions -> .ssh"}, policy: on},
		"a hidden toolchain":      {files: []string{"~/.nvm/versions/"}, policy: view.Policy{Toolchains: true, Hidden: []string{"~/.nvm"}}},
		"a link in the project":   {files: []string{"@/.venv -> ../envs/a", "~/envs/a/pyvenv.cfg"}, environ: []string{"VIRTUAL_ENV=@/.venv"}, policy: on},
		"a project's interpreter": {files: []string{"@/.venv/pyvenv.cfg", "@/.venv/bin/python -> /py/bin/python3", "/py/bin/python3 = #!"}, environ: []string{"VIRTUAL_ENV=@/.venv"}, policy: on},
	})

	b, err := scene{files: []string{"/data/mise/installs/", "/cargo/bin/"}, environ: []string{"XDG_DATA_HOME=/data", "CARGO_HOME=/cargo"}, policy: on}.build()
	must.Do(t, err)
	if want := []string{"MISE_DATA_DIR=/data/mise"}; !slices.Equal(b.Variables, want) {
		t.Errorf("got the variables %q, want %q", b.Variables, want)
	}
}

func TestFilesThatVariablesRelyOn(t *testing.T) {
	checkScenes(t, map[string]scene{
		"a terminal":         {files: []string{"/app/6b/kitty = \x1e\x02"}, environ: []string{"TERM=kitty", "TERMINFO_DIRS=:/app"}, want: []string{"+ro ~/.terminfo/k/kitty /app/6b/kitty"}},
		"not a terminal":     {files: []string{"~/.terminfo/k/kitty -> ../../.ssh/id"}, environ: []string{"TERM=kitty"}},
		"a time zone":        {files: []string{"~/zone = TZif2"}, environ: []string{"TZ=:~/zone"}, want: []string{"+ro ~/zone"}},
		"not a time zone":    {environ: []string{"TZ=~/.ssh/id"}},
		"a hidden directory": {files: []string{"~/bin/"}, environ: []string{"PATH=~/bin:/usr/bin"}},
	})
}

func TestHints(t *testing.T) {
	files := spelledOut("~/notes", "~/bin/tool = #!", "~/bin/sh = #!", "~/.nvm/versions/v/bin/node = #!", "@/data -> ../notes", "@/file", "/proc/version")
	for _, c := range []struct {
		script string
		status int
		want   string
	}{
		{"cat ~/notes", 1, "add Spec.Sandbox.ReadOnly=~/notes"},
		{`cat "$HOME/notes"`, 1, "=~/notes"},
		{"prog --input=../notes", 1, "=~/notes"},
		{"cat data", 1, "=~/notes"},
		{"true && tool", 1, "=~/bin/tool"},
		{"node x.js", 127, "add Spec.Sandbox.Toolchains"},
		{"make", 127, "~/bin, which is on PATH"},
		{"make", 2, ""},
		{"sh file /usr /tmp .. / absent /proc/version ~/.ssh/id", 1, ""},
	} {
		b, err := scene{files: files, environ: spelledOut("PATH=/usr/bin:~/bin:~/.nvm/versions/v/bin"), policy: view.Policy{Hidden: []string{"~/.ssh"}}}.build()
		must.Do(t, err)
		got := strings.Join(b.Hints([]string{"sh", "-c", c.script}, nil, c.status), "\n")
		if !strings.Contains(got, spelledOut(c.want)[0]) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", c.script, got, c.want)
		}
	}
}
