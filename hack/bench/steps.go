package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// backToBack makes a trial the median of n that follow each other at once, as a harness's commands do.
func backToBack(n int, one trial) trial {
	return func() (median float64, err error) {
		all := make(samples, n)
		for i := 0; i < n && err == nil; i++ {
			all[i], err = one()
		}
		slices.Sort(all)
		return all.median(), err
	}
}

// server is a "cgrun serve" with one request in flight.
type server struct {
	requests  io.Writer
	responses *bufio.Reader
}

// served has the fields that are looked at, of any method's result.
type served struct {
	Run      string
	ExitCode *int `json:"exit_code"`
	Cleanup  struct{ Verdict string }
}

func (s *server) call(method, params string) (served, error) {
	var response struct {
		Result *served
	}
	if _, err := fmt.Fprintf(s.requests, `{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`+"\n", method, params); err != nil {
		return served{}, err
	}
	line, err := s.responses.ReadBytes('\n')
	if err = errors.Join(err, json.Unmarshal(line, &response)); err != nil || response.Result == nil {
		return served{}, errors.Join(fmt.Errorf("%s got the response %s", method, line), err)
	}
	return *response.Result, nil
}

// serve captures both streams on each side, since that is what a step gives.
func (b *bench) serve() (err error) {
	cmd := command("cgrun", "serve")
	requests, inErr := cmd.StdinPipe()
	responses, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, requests.Close(), cmd.Wait()) }()
	s := server{requests, bufio.NewReader(responses)}
	opened, err := s.call("open", `{"sandbox":true}`)
	if err != nil {
		return err
	}
	step := func() (float64, error) {
		start := time.Now()
		r, err := s.call("exec", fmt.Sprintf(`{"run":%q,"command":["true"]}`, opened.Run))
		if err == nil && (r.ExitCode == nil || *r.ExitCode != 0 || r.Cleanup.Verdict != "clean") {
			err = fmt.Errorf("a step failed: %+v", r)
		}
		return millisecondsSince(start), err
	}
	bare := func() (float64, error) {
		start := time.Now()
		_, err := exec.Command("true").Output()
		return millisecondsSince(start), err
	}
	n := b.scaled(100, 3)
	return compare("`true` as a step in a sandbox, through `serve`", "the client spawning it bare", "ms", b.scaled(21, 1),
		backToBack(n, step), backToBack(n, bare))
}

func (b *bench) exec() (err error) {
	id, err := command("cgrun", "open", "--sandbox").Output()
	if err != nil {
		return fmt.Errorf("cgrun open: %w", err)
	}
	run := strings.TrimSpace(string(id))
	defer func() { err = errors.Join(err, command("cgrun", "stop", run).Run()) }()
	container, err := b.startContainer()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, container.release()) }()
	n := b.scaled(20, 2)
	return compare("`cgrun exec` of `true`, in a sandbox", "`crun exec`", "ms", b.scaled(21, 1),
		backToBack(n, timed("cgrun", "exec", run, "--", "true")), backToBack(n, timedLine("crun exec bench true")))
}

// containerConfig is what "crun spec --rootless" asks for, with a cgroup and the host's programs.
const containerConfig = `{
	"ociVersion": "1.0.0",
	"root": {"path": "rootfs", "readonly": true},
	"process": {"args": ["sh", "-c", "echo 0; exec cat"], "env": ["PATH=/usr/bin"], "cwd": "/", "user": {"uid": 0, "gid": 0}, "noNewPrivileges": true},
	"mounts": [
		{"destination": "/proc", "type": "proc", "source": "proc"},
		{"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
		{"destination": "/usr", "type": "bind", "source": "/usr", "options": ["rbind", "ro"]}
	],
	"linux": {
		"cgroupsPath": %q,
		"namespaces": [{"type": "user"}, {"type": "pid"}, {"type": "network"}, {"type": "ipc"}, {"type": "uts"}, {"type": "cgroup"}, {"type": "mount"}]
	}
}`

// startContainer starts a container of crun's, named bench.
func (b *bench) startContainer() (*held, error) {
	config := fmt.Appendf(nil, containerConfig, strings.TrimPrefix(b.cgroup, "/sys/fs/cgroup")+"/crun")
	err := errors.Join(os.MkdirAll("bundle/rootfs", 0o755), os.WriteFile("bundle/config.json", config, 0o600),
		os.Symlink("usr/lib", "bundle/rootfs/lib"), os.Symlink("usr/lib64", "bundle/rootfs/lib64"))
	if err != nil {
		return nil, err
	}
	return hold(command("crun", "run", "--bundle", "bundle", "bench"))
}
