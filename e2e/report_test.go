package e2e_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/report"
)

var reportSchema = sync.OnceValues(func() (*jsonschema.Schema, error) {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	return compiler.Compile("../configs/report.schema.json")
})

// isReport tells a report from other JSON, and from a record that a test damaged.
func isReport(data []byte) bool {
	var fields map[string]json.RawMessage
	return json.Unmarshal(data, &fields) == nil && fields["schema"] != nil && (fields["outcome"] != nil || fields["cleanup"] != nil)
}

var reportStart = regexp.MustCompile(`\{\s*"schema"\s*:`)

// validReportsIn checks the reports anywhere in a text: alone, among other output or inside other JSON.
func validReportsIn(text []byte) (invalid error) {
	for _, at := range reportStart.FindAllIndex(text, -1) {
		var data json.RawMessage
		if json.NewDecoder(bytes.NewReader(text[at[0]:])).Decode(&data) == nil && isReport(data) {
			_, err := parseReport(data)
			invalid = errors.Join(invalid, err)
		}
	}
	return invalid
}

// validHistories checks what was stored since the file was written, in the places that no single
// test owns: root's history and, on a test host, those of its users.
func validHistories(since string) error {
	places, sudo := "/var/lib/cgrun", ""
	if testhost.Has(testhost.Disposable) {
		places += " /home/*/.local/state/cgrun"
	}
	if testhost.Has(testhost.Disposable | testhost.User) {
		sudo = "sudo "
	}
	// A place may not exist, and a record may be pruned meanwhile.
	records, _ := exec.Command("sh", "-c", sudo+`sh -c 'find `+places+` -type f -name "*.json" -newer "$0" -exec cat {} +' "$0"`, since).Output()
	return validReportsIn(records)
}

// parseReport decodes a report that conforms to the schema.
func parseReport(data []byte) (*report.Report, error) {
	schema, err := reportSchema()
	if err != nil {
		return nil, err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err == nil {
		err = schema.Validate(document)
	}
	if err != nil {
		return nil, fmt.Errorf("invalid report: %w\n%s", err, data)
	}
	r := new(report.Report)
	err = json.Unmarshal(data, r)
	return r, errors.Join(err, namesNoField(fmt.Sprint(r.Error, r.Warnings)))
}

var fieldMention = regexp.MustCompile(`.{0,80}\bSpec\.[A-Z].{0,80}`)

// namesNoField fails if the command has left a field of runner.Spec in a message,
// where its user needs a flag.
func namesNoField(messages string) error {
	if !strings.Contains(messages, "Spec.") {
		return nil
	}
	if mention := fieldMention.FindString(messages); mention != "" {
		return fmt.Errorf("a message names a field of the Spec: %s", mention)
	}
	return nil
}

// validReportsBelow returns the reports in the *.json files that it can read below dir.
func validReportsBelow(dir string) (reports []*report.Report, invalid error) {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && filepath.Ext(path) == ".json" {
			if data, _ := os.ReadFile(path); isReport(data) {
				r, err := parseReport(data)
				if invalid = errors.Join(invalid, err); err == nil {
					reports = append(reports, r)
				}
			}
		}
		return nil
	})
	return reports, errors.Join(err, invalid)
}

func (a *arena) checkReports() {
	reports, err := validReportsBelow(a.root)
	if err != nil {
		a.t.Error(err)
	}
	for _, r := range reports {
		// A name that the test chose may belong to another run by now.
		if a.untidy || a.t.Failed() || r.Cleanup == nil || !strings.Contains(r.Cleanup.Cgroup.Unit, r.ID) {
			continue
		}
		if err := poll(30*time.Second, func() error { return checkCgroupRemoved(r) }); err != nil {
			a.t.Error(err)
		}
	}
}

// report reads a report from a file, and validates it.
func (a *arena) report(file string) *report.Report {
	a.t.Helper()
	data, err := os.ReadFile(a.path(file))
	must.Do(a.t, err)
	r, err := parseReport(data)
	must.Do(a.t, err)
	return r
}

// clean reads a report, and fails the test unless it is clean and its cgroup and unit are gone.
func (a *arena) clean(file string) *report.Report {
	a.t.Helper()
	r := a.report(file)
	must.Do(a.t, checkClean(r))
	return r
}

func checkClean(r *report.Report) error {
	c := r.Cleanup
	shown, _ := json.Marshal(r)
	if c == nil || c.Verdict != report.Clean || c.SurvivorsTotal > 0 {
		return fmt.Errorf("the report is not clean: %s", shown)
	}
	layers := []report.Layer{c.Reaper, c.Cgroup.Layer}
	for _, g := range c.Groups {
		layers = append(layers, g.Layer)
	}
	for _, layer := range layers {
		if layer.State != report.Empty && layer.State != report.Waived {
			return fmt.Errorf("a clean report has a layer that is %s: %s", layer.State, shown)
		}
	}
	return checkRemoved(r)
}

// checkRemoved asks the kernel and systemd whether anything is left of a run's scope.
func checkRemoved(r *report.Report) error {
	if r.Cleanup == nil {
		return errors.New("the report names no scope")
	}
	// A step's unit is its run's.
	if err := checkCgroupRemoved(r); err != nil || r.Step != 0 || r.Cleanup.Cgroup.Backend != "systemd" {
		return err
	}
	scope := r.Cleanup.Cgroup
	argv := []string{"systemctl", "list-units", "--all", "--plain", "--no-legend", scope.Unit}
	if strings.Contains(scope.Path, "/user@") {
		argv = append(argv, "--user")
		if os.Geteuid() == 0 {
			argv = append([]string{"as-alice"}, argv...)
		}
	}
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil || len(out) > 0 {
		return errors.Join(fmt.Errorf("%q prints: %s", argv, out), err)
	}
	return nil
}

func checkCgroupRemoved(r *report.Report) error {
	mount, err := testhost.CgroupMount()
	if err != nil || r.Cleanup.Cgroup.Path == "" {
		return err
	}
	dir := filepath.Join(mount, r.Cleanup.Cgroup.Path)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the cgroup %s is left", dir)
	}
	return nil
}
