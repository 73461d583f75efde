// Package service passes on, between a service manager and a command, what the two
// would say to each other if cgrun did not stand between them.
//
// systemd addresses a service by the PID of the process that it started, and that
// process is cgrun. So [Handover] lists the variables that must name the command
// instead, and a [Relay] sends the command's notifications in cgrun's name.
//
// Two other parts of being a service are elsewhere. Package scope keeps the run in
// the service's cgroup, and package supervisor passes on the manager's signals.
package service
