// Package sandbox is the machinery behind pkg/bwrap, whose documentation has
// the guarantees and the limits. It is split so that the runner can spread a
// sandbox over its processes.
//
// In the controller, Prepare turns a Policy into a Sandbox: a layout reads the
// host and builds a view, the file system to be. Open starts the doorway, which
// serves the proxy and the published ports, and gives the Plan. In the
// supervisor, Launch starts bwrap from the plan; the Instance then has the
// init, which is this executable again, start and release commands and report
// how they end. Closing the Sandbox gives the report.
package sandbox
