// Package profile finds and reads cgrun's configuration files and profiles.
//
// Both are TOML files whose keys are the long flags of "cgrun run". Use
// [DefaultStore] for the usual places, [Store.Defaults] for what applies to
// every run, and [Store.Load] for a profile. Each gives files in the order in
// which they apply.
//
// Every setting knows its file and line. Nothing is read from the working
// directory unless a caller names a file there, and root reads no directory of
// another user's unasked.
//
// The package does not know which keys exist or what their values mean: a
// value is text, as it would be on a command line. A file holds at most 1 MiB
// and 4,096 keys.
package profile

import "strconv"

// Profile is one file of settings.
type Profile struct {
	// Name is what [Store.Load] takes.
	Name string
	// File is the path, or empty for a built-in profile.
	File string
	// Description is the comment on the first line, if there is one.
	Description string
	// Settings are in the file's order, without the key "profile", which names
	// the profiles that this one builds on.
	Settings []Setting

	bases []Setting
}

// Setting is one key and its value.
type Setting struct {
	Key string
	// Values has one element for a plain value and one for each element of an
	// array. An array within an array is written as JSON. Each entry of a
	// table is a Setting of its own, with the value "NAME=VALUE".
	Values []string
	// List means that the file has an array or a table here.
	List bool
	// Table means that this only opens a table, and has no values.
	Table bool
	// Terminal means that the key is in the [terminal] table, which applies on
	// top of the rest of its file when the run is on a terminal.
	Terminal bool
	// Source is the file and line, as in "/etc/cgrun/config.toml:3".
	Source string
}

func (p *Profile) origin() string {
	if p.File == "" {
		return "built-in " + p.Name
	}
	return p.File
}

func (p *Profile) source(line int) string {
	return p.origin() + ":" + strconv.Itoa(line)
}
