// Package configs holds the files that ship with cgrun.
package configs

import "embed"

// Profiles holds the built-in profiles, as profiles/NAME.toml.
//
//go:embed profiles/*.toml
var Profiles embed.FS
