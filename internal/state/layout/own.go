package layout

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const rootState = "/var/lib/cgrun"

// Owner is a user who has directories of cgrun's.
type Owner struct {
	UID  int
	Home string
	// StateHome and CacheHome are $XDG_STATE_HOME and $XDG_CACHE_HOME.
	StateHome, CacheHome string
}

// Caller returns the user of this process.
func Caller() Owner {
	return Owner{UID: os.Geteuid(), Home: os.Getenv("HOME"), StateHome: os.Getenv("XDG_STATE_HOME"), CacheHome: os.Getenv("XDG_CACHE_HOME")}
}

// State returns the directory of all that cgrun stores for the user, or "" for a user
// without a home.
func (o Owner) State() string {
	if o.UID == 0 {
		return rootState
	}
	return o.baseDir(o.StateHome, ".local/state")
}

// Cache returns the directory of the sandboxes' caches, or "" for a user without a home.
func (o Owner) Cache() string { return o.baseDir(o.CacheHome, ".cache") }

// baseDir follows the XDG rule that a variable counts only if it is an absolute path.
func (o Owner) baseDir(variable, belowHome string) string {
	switch {
	case filepath.IsAbs(variable):
		return filepath.Join(variable, "cgrun")
	case filepath.IsAbs(o.Home):
		return filepath.Join(o.Home, belowHome, "cgrun")
	}
	return ""
}

// Directories returns every directory in which cgrun keeps the user's sockets, state or
// caches, whether or not it exists. The default places are among them, since another of
// the user's runs may lack the variables.
func (o Owner) Directories() []string {
	plain := Owner{UID: o.UID, Home: o.Home}
	dirs := []string{rootState, o.State(), plain.State(), o.Cache(), plain.Cache()}
	for _, parent := range runtimeParents {
		dirs = append(dirs, filepath.Join(parent, runtimePrefix+strconv.Itoa(o.UID)))
	}
	slices.Sort(dirs)
	return slices.DeleteFunc(slices.Compact(dirs), func(dir string) bool { return dir == "" })
}

// ProjectCache returns the directory that is ~/.cache to the sandboxes of a project.
func (o Owner) ProjectCache(project string) string {
	return projectDir(o.Cache(), "sandbox", project)
}

// PackageCache returns the directory that is ~/name to the sandboxes of a project, for a
// tool that has its cache outside ~/.cache.
func (o Owner) PackageCache(project, name string) string {
	return filepath.Join(projectDir(o.Cache(), "packages", project), flatten(name))
}

// ProjectState returns the directory that is ~/name to the sandboxes of a project, for
// what is more than a cache.
func (o Owner) ProjectState(project, name string) string {
	return filepath.Join(projectDir(o.State(), "projects", project), flatten(name))
}

// projectDir sorts projects by their depth, so that the directory of /a/b does not lie
// inside that of /a.
func projectDir(base, kind, project string) string {
	depth := strings.Count(strings.TrimSuffix(project, "/"), "/")
	return filepath.Join(base, kind, strconv.Itoa(depth), project)
}

// flatten makes one name of a relative path. A sandbox that has ~/a then has no say in
// what a later sandbox gets as ~/a/b.
func flatten(name string) string {
	return strings.ReplaceAll(strings.ReplaceAll(name, "%", "%25"), "/", "%2F")
}
