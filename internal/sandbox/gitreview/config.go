package gitreview

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/gitconfig"
	"github.com/cgrun/cgrun/internal/sandbox/gitguard"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

// checkConfig takes out of a configuration file on the host the new settings that may not stay.
func (v *reviewer) checkConfig(path string) {
	p := v.resolve(path)
	before, known := v.Configs[p.Path]
	if p.Info == nil || p.IsDir() || !known && !v.isWritable(p.Path) || slices.Contains(v.Exempt, p.Path) {
		return
	}
	restoreAccess(p.Path)
	content, err := readFile(p.Path)
	if err == nil && content == before.Content {
		return
	}
	now, parseErr := v.parse(content)
	old, oldErr := v.parse(before.Content)
	if errors.Join(err, parseErr, oldErr) != nil {
		v.disable(p.Path, before.Content)
		return
	}
	rules, oldByKey := v.newRules(p.Path, old, now), old.ByKey()
	refused := map[string]bool{}
	for _, s := range now {
		// A mounted file has changed because the user replaced it, and what is new in it
		// is most likely the user's. The sandbox could have written it only since then.
		if !slices.Contains(oldByKey[s.Key], s) && !rules.isHarmless(s) && (!before.Mounted || s.CanRunProgram() || s.NamesRepository()) {
			refused[s.Key] = true
		}
	}
	if len(refused) == 0 {
		return
	}
	keys := slices.Sorted(maps.Keys(refused))
	now = slices.DeleteFunc(now, func(s gitconfig.Setting) bool { return refused[s.Key] })
	for _, key := range keys {
		now = append(now, oldByKey[key]...)
	}
	v.disable(p.Path, now.String(), keys...)
}

// carryConfig applies to a real configuration file the changes to its copy that may be kept.
func (v *reviewer) carryConfig(c gitguard.Copy) {
	original := v.Configs[c.Path].Content
	if !v.files.Exists(v.CopyDir) {
		return // Another process has finished the review.
	}
	content, err := readFile(filepath.Join(v.copyDir(c), "config"))
	if err == nil && content == original {
		return
	}
	edited, parseErr := v.parse(content)
	old, oldErr := v.parse(original)
	if err = errors.Join(err, parseErr, oldErr); err != nil {
		v.note(c.Path, "", dropped)
		v.warn("cannot read the sandbox's copy of %q: %v", c.Path, err)
		return
	}
	keys := changedKeys(old.ByKey(), edited.ByKey())
	if len(keys) == 0 {
		return
	}
	accepted, err := v.applyChanges(c.Path, keys, old, edited)
	if err != nil {
		accepted = nil
		v.warn("cannot save settings in %q: %v", c.Path, err)
	}
	for _, key := range keys {
		if accepted[key] {
			v.note(c.Path, key, kept)
		} else {
			v.note(c.Path, key, dropped)
		}
	}
}

func changedKeys(old, edited map[string]gitconfig.Settings) (keys []string) {
	for _, key := range slices.Concat(slices.Collect(maps.Keys(old)), slices.Collect(maps.Keys(edited))) {
		if !slices.Equal(old[key], edited[key]) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// applyChanges gives some of the keys their edited values in the real file, and returns which.
func (v *reviewer) applyChanges(path string, keys []string, old, edited gitconfig.Settings) (accepted map[string]bool, err error) {
	unlock, err := lock(path)
	if err != nil {
		return nil, err
	}
	defer unlock()
	content, err := readFile(path)
	if err != nil {
		return nil, err
	}
	current, err := v.parse(content)
	if err != nil {
		return nil, err
	}
	oldByKey, editedByKey, currentByKey := old.ByKey(), edited.ByKey(), current.ByKey()
	accepted = v.newRules(path, current, current).choose(keys, editedByKey)
	var removed []string
	var added gitconfig.Settings
	for _, key := range keys {
		switch {
		case slices.Equal(currentByKey[key], editedByKey[key]):
			accepted[key] = true
		case !slices.Equal(currentByKey[key], oldByKey[key]):
			// The user has changed the same key meanwhile.
			accepted[key] = false
		case accepted[key]:
			added = append(added, editedByKey[key]...)
			if len(currentByKey[key]) > 0 {
				removed = append(removed, key)
			}
		}
	}
	if len(removed)+len(added) == 0 {
		return accepted, nil
	}
	rest, err := v.without(content, removed)
	if err != nil {
		return nil, err
	}
	// After a final backslash, one newline would only continue the line.
	if rest != "" && (!strings.HasSuffix(rest, "\n") || strings.HasSuffix(strings.TrimRight(rest, "\r\n"), `\`)) {
		rest += "\n\n"
	}
	return accepted, overwrite(path, content, rest+added.String())
}

// without has git remove keys from the text of a configuration, which keeps its comments.
func (v *reviewer) without(content string, keys []string) (string, error) {
	draft := filepath.Join(v.CopyDir, "draft")
	if err := os.WriteFile(draft, []byte(content), 0o600); err != nil {
		return "", err
	}
	for _, key := range keys {
		if _, err := v.git(draft, "", "--unset-all", "--", key); err != nil {
			return "", err
		}
	}
	rest, err := hostfs.Real().ReadHead(draft, gitguard.MaxFile)
	return string(rest), err
}
