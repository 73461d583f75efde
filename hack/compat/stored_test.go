package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/configs"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

// needAlice skips the test except for the user who recorded the samples, on a test host.
func needAlice(t *testing.T) {
	testhost.Need(t, testhost.Disposable, testhost.User, testhost.Systemd, testhost.GroupSignals, testhost.Bwrap)
}

// Today's cgrun gets through the script that the release got through, and prints every field that it printed.
func TestSamples(t *testing.T) {
	needAlice(t)
	script, err := filepath.Abs("samples.sh")
	must.Do(t, err)
	cmd := exec.CommandContext(t.Context(), script)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "PATH="+filepath.Dir(string(currentBinary(t)))+":"+os.Getenv("PATH"))
	// A run that a failed script leaves behind would hold a pipe open, so the output goes to a file.
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must.Do(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Run(); err != nil {
		t.Fatalf("samples.sh: %v\n%s", err, readFile(t, log.Name()))
	}
	forEachRelease(t, func(t *testing.T, baseline string) {
		for _, file := range glob(t, baseline+"/json/*/*.json") {
			sample := strings.TrimPrefix(file, baseline)
			released, err := fieldsInFile(file)
			must.Do(t, err)
			current, err := fieldsInFile(cmd.Dir + sample)
			must.Do(t, err)
			if lost := slices.DeleteFunc(missing(released, current), dependsOnHost); len(lost) > 0 {
				t.Errorf("these fields of %s are gone or changed:\n%s\nIt is now:\n%s", file, strings.Join(lost, "\n"), readFile(t, cmd.Dir+sample))
			}
		}
	})
}

// dependsOnHost is true of the fields whose presence depends on how the kernel was built and booted.
func dependsOnHost(field string) bool {
	return strings.Contains(field, "_pressure_") || strings.Contains(field, ".abstract_sockets_closed ")
}

func TestStoredRecordsAndLogs(t *testing.T) {
	needAlice(t)
	cgrun, schema := currentBinary(t), reportSchema(t)
	forEachRelease(t, func(t *testing.T, baseline string) {
		state := t.TempDir()
		must.Do(t, os.CopyFS(state, os.DirFS(baseline+"/state")))
		// Git does not keep the private modes that the release gave these files.
		must.Do(t, exec.Command("chmod", "-R", "go=", state).Run())
		answer := func(args ...string) (stdout []byte, status int) {
			cmd := cgrun.command(args...)
			cmd.Env = append(os.Environ(), "XDG_STATE_HOME="+state)
			stdout, err := output(cmd)
			if err != nil {
				t.Log(err)
			}
			return stdout, cmd.ProcessState.ExitCode()
		}

		listed, _ := answer("list", "--all", "--quiet")
		for _, file := range glob(t, baseline+"/state/cgrun/history/*.json") {
			id, record := strings.TrimSuffix(filepath.Base(file), ".json"), decode(t, readFile(t, file))
			if err := schema.Validate(record); err != nil {
				t.Errorf("today's schema rejects %s: %v", file, err)
			}
			if !slices.Contains(strings.Fields(string(listed)), id) {
				t.Errorf("list --all leaves out %s", file)
			}
			inspected, _ := answer("inspect", "--json", id)
			waited, status := answer("wait", "--json", id)
			if want := readLines(t, baseline+"/answers/"+id+".status")[0]; strconv.Itoa(status) != want {
				t.Errorf("wait exits with %d for %s, and the release exited with %s", status, file, want)
			}
			for verb, printed := range map[string][]byte{"inspect": inspected, "wait": waited} {
				for _, loss := range lostValues("", record, decode(t, printed)) {
					t.Errorf("%s misreads %s: %s", verb, file, loss)
				}
			}
		}
		for _, file := range glob(t, baseline+"/answers/*.output") {
			for _, follow := range []string{"--follow=false", "--follow"} {
				log, status := answer("logs", follow, strings.TrimSuffix(filepath.Base(file), ".output"))
				if status != 0 || !bytes.Equal(log, readFile(t, file)) {
					t.Errorf("logs %s exits with %d, and should print %s. It prints:\n%q", follow, status, file, log)
				}
			}
		}
	})
}

// A run that began before an upgrade still has the note that the release put on its scope.
func TestStoredNote(t *testing.T) {
	needAlice(t)
	cgrun := currentBinary(t)
	forEachRelease(t, func(t *testing.T, baseline string) {
		env := append(os.Environ(), "XDG_STATE_HOME="+t.TempDir())
		call := func(args ...string) []byte {
			cmd := cgrun.command(args...)
			cmd.Env = env
			stdout, err := output(cmd)
			must.Do(t, err)
			return bytes.TrimSpace(stdout)
		}
		id := string(call("--detach", "--", "sleep", "600"))
		var live, stored struct{ ID, Cgroup string }
		must.Do(t, json.Unmarshal(call("inspect", "--json", id), &live))
		scope := "/sys/fs/cgroup" + live.Cgroup

		const attribute = "user.cgrun.run"
		own := make([]byte, 64<<10)
		size, err := unix.Getxattr(scope, attribute, own)
		must.Do(t, err)
		defer func() {
			must.Do(t, unix.Setxattr(scope, attribute, own[:size], 0))
			call("stop", id)
		}()
		note := readFile(t, baseline+"/json/note/running.json")
		must.Do(t, json.Unmarshal(note, &stored))
		must.Do(t, unix.Setxattr(scope, attribute, bytes.Replace(note, []byte(stored.ID), []byte(id), 1), 0))

		// These are the values that the release's inspect took from the same note.
		released, current := decode(t, readFile(t, baseline+"/json/inspect/running.json")), decode(t, call("inspect", "--json", id))
		for _, key := range []string{"command", "started_at", "uid", "directory", "labels", "backend", "detached", "deadline", "scratch"} {
			for _, loss := range lostValues("."+key, released[key], current[key]) {
				t.Errorf("inspect misreads the release's note: %s", loss)
			}
		}
	})
}

func reportSchema(t *testing.T) *jsonschema.Schema {
	compiler := jsonschema.NewCompiler()
	must.Do(t, compiler.AddResource("report.schema.json", decode(t, configs.ReportSchema)))
	schema, err := compiler.Compile("report.schema.json")
	must.Do(t, err)
	return schema
}

func decode(t *testing.T, data []byte) (object map[string]any) {
	t.Helper()
	if err := json.Unmarshal(data, &object); err != nil {
		t.Fatalf("%q: %v", data, err)
	}
	return object
}

// lostValues describes each value of the decoded JSON want that got lacks. An object may have gained members.
func lostValues(path string, want, got any) (losses []string) {
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			for key := range want {
				losses = append(losses, lostValues(path+"."+key, want[key], got[key])...)
			}
			return losses
		}
	case []any:
		if got, ok := got.([]any); ok && len(got) == len(want) {
			for i := range want {
				losses = append(losses, lostValues(fmt.Sprintf("%s[%d]", path, i), want[i], got[i])...)
			}
			return losses
		}
	default:
		if want == got {
			return nil
		}
	}
	return []string{fmt.Sprintf("%s is %v, want %v", path, got, want)}
}
