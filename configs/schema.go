package configs

import _ "embed"

// ReportSchema is the JSON Schema of a run's report.
//
//go:embed report.schema.json
var ReportSchema []byte
