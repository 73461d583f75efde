package configs

import "embed"

// HostSets holds the named sets of allowed hosts, as hosts/NAME.txt. A file has one host
// on a line, and "#" begins a comment.
//
//go:embed hosts/*.txt
var HostSets embed.FS
