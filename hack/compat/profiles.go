package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// showProfile returns what "cgrun profile show" prints for a built-in profile or for a file in dir,
// with nothing in it that depends on where dir is.
func (b binary) showProfile(dir, profile string) ([]byte, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, err
	}
	cmd := b.command("profile", "show", profile)
	cmd.Dir = dir
	shown, err := output(cmd)
	return bytes.ReplaceAll(shown, []byte(dir+"/"), nil), err
}

// recordProfiles stores, as PROFILE.shown in out, the settings of each built-in profile and of each file
// in dir. It fails unless those profiles use every key, so that a new key cannot go unguarded.
func recordProfiles(cgrun binary, dir, out string) error {
	list, err := output(cgrun.command("profile", "list"))
	if err != nil {
		return err
	}
	profiles, err := filepath.Glob(filepath.Join(dir, "*.toml"))
	if err != nil {
		return err
	}
	var written []byte
	for i, file := range profiles {
		text, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		written, profiles[i] = append(written, text...), filepath.Base(file)
	}
	for _, row := range regexp.MustCompile(`(?m)^(\S+) +built-in `).FindAllSubmatch(list, -1) {
		profiles = append(profiles, string(row[1]))
	}
	for _, profile := range profiles {
		shown, err := cgrun.showProfile(dir, profile)
		if err != nil {
			return err
		}
		if err := writeFile(filepath.Join(out, profile+".shown"), shown); err != nil {
			return err
		}
	}
	var unused []string
	for _, entry := range helpEntry.FindAllStringSubmatch(cgrun.help([]string{"run"}), -1) {
		key := strings.TrimPrefix(entry[2], "--")
		if key != "dry-run" && !bytes.Contains(written, []byte("\n"+key+" = ")) {
			unused = append(unused, key)
		}
	}
	if len(unused) > 0 {
		return fmt.Errorf("add a profile to %s that sets these keys: %s", dir, strings.Join(unused, ", "))
	}
	return nil
}
