// Package castore decides which certificate authorities a sandbox's programs trust.
//
// A sandbox that has a network gets the caller's CA variables, such as SSL_CERT_FILE.
// If one names a file that the sandbox cannot see, the sandbox gets a copy. A sandbox
// that has secrets also gets the run's own authority: in every CA variable, in the
// system's bundle and in Java's store.
//
// Only certificates are ever copied. So a private key in the same file stays outside,
// and a link that an earlier sandbox made cannot bring in any other file's content.
package castore

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

const (
	opensslFile = "SSL_CERT_FILE"
	opensslDirs = "SSL_CERT_DIR"
	// nodeFile adds to Node's own list. The other variables replace a program's list.
	nodeFile = "NODE_EXTRA_CA_CERTS"
)

// fileVariables each name a file of PEM certificates.
func fileVariables() []string {
	return []string{
		opensslFile, nodeFile, "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "CURL_CA_BUNDLE", "DENO_CERT", "GIT_SSL_CAINFO",
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NIX_SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE",
	}
}

// systemBundles are where Debian, Fedora, openSUSE and Alpine keep their certificates.
func systemBundles() []string {
	return []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
		"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	}
}

// Request describes a sandbox that has a network.
type Request struct {
	// Command and Caller return a variable of the command's or the caller's environment, or "".
	Command, Caller func(name string) string
	// Inherit gives the command those of the caller's variables that it lacks.
	Inherit bool
	// HasAuthority says that the run will have an authority of its own.
	HasAuthority bool
}

// A Store is what Add has put into a view.
type Store struct {
	// Variables are NAME=VALUE, to be set for the sandbox's commands.
	Variables []string

	builder *view.Builder
	request Request
	// pemFiles and javaFiles have the certificates of each file that awaits the run's authority.
	pemFiles, javaFiles map[string]certificates
}

// Add adds files of certificates to a view that is complete but for Finish. If the run has
// an authority, their content comes later, from Files.
func Add(b *view.Builder, request Request) *Store {
	s := &Store{builder: b, request: request, pemFiles: map[string]certificates{}, javaFiles: map[string]certificates{}}
	var usual certificates
	if request.HasAuthority {
		usual = s.extendSystemBundles()
		s.extendJavaStores()
	}
	var unset []string
	for _, name := range fileVariables() {
		own, isSet := s.carryFile(name)
		if !isSet {
			unset = append(unset, name)
		} else if name == opensslFile {
			usual = append(slices.Clip(usual), own...)
		}
	}
	s.carryDirs()
	if !request.HasAuthority {
		return s
	}
	for _, name := range unset {
		if name == nodeFile {
			s.Variables = append(s.Variables, name+"="+s.addFile("run", nil))
		} else {
			s.Variables = append(s.Variables, name+"="+s.addFile("all", usual))
		}
	}
	return s
}

// Files returns, by path, the content of each file that awaited the run's authority.
func (s *Store) Files(authorityPEM []byte) (map[string]string, error) {
	authority, files := parsePEM(authorityPEM), map[string]string{}
	for path, certs := range s.pemFiles {
		files[path] = slices.Concat(certs, authority).pem()
	}
	for path, certs := range s.javaFiles {
		var err error
		if files[path], err = slices.Concat(certs, authority).javaStore(); err != nil {
			return nil, fmt.Errorf("make %s: %w", path, err)
		}
	}
	return files, nil
}

// variable returns the value that applies to the command, and whether it is the caller's.
func (s *Store) variable(name string) (value string, inherited bool) {
	if value = s.request.Command(name); value != "" || !s.request.Inherit {
		return value, false
	}
	return s.request.Caller(name), true
}

// carryFile makes a variable that is set work in the sandbox. It returns the
// certificates if it has made a copy.
func (s *Store) carryFile(name string) (certs certificates, isSet bool) {
	value, inherited := s.variable(name)
	if value == "" {
		return nil, false
	}
	b := s.builder
	path := hostfs.Abs(b.Dir.Path, value)
	if shown, ok := s.findShown(path); ok && (!inherited || shown.isHosts()) {
		if !s.request.HasAuthority {
			s.Variables = append(s.Variables, name+"="+value)
			return nil, true
		}
		path = shown.source
	} else if p, _ := b.Files.Resolve(path); b.View.IsConcealed(p.Path) {
		s.warn("%s names %s, which the sandbox hides", name, value)
		return nil, !inherited
	}
	certs, err := readPEM(b.Files, path)
	if err != nil {
		s.warn("%s is of no use in the sandbox: %v", name, err)
		return nil, !inherited
	}
	s.Variables = append(s.Variables, name+"="+s.addFile(name, certs))
	return certs, true
}

// carryDirs passes on a list of directories. They are not shown unasked, since they may hold keys.
func (s *Store) carryDirs() {
	value, inherited := s.variable(opensslDirs)
	usable := value != ""
	for _, dir := range filepath.SplitList(value) {
		dir = hostfs.Abs(s.builder.Dir.Path, dir)
		if shown, ok := s.findShown(dir); ok && (!inherited || shown.isHosts()) {
			continue
		}
		if usable = false; s.builder.Files.Exists(dir) {
			s.warn("%s names %s, which the sandbox does not show; add %s", opensslDirs, dir, fault.ReadOnly.ToPaste(dir))
		}
	}
	if usable {
		s.Variables = append(s.Variables, opensslDirs+"="+value)
	}
}

// extendSystemBundles replaces the bundles that the sandbox sees, and returns the first one's certificates.
func (s *Store) extendSystemBundles() (first certificates) {
	for _, path := range systemBundles() {
		shown, ok := s.findReplaceable(path)
		if !ok {
			continue
		}
		if certs, err := readPEM(s.builder.Files, shown.source); err == nil {
			s.addPEM(shown.path, certs)
			if first == nil {
				first = certs
			}
		}
	}
	if first == nil {
		return hostBundle(s.builder.Files)
	}
	return first
}

// addFile adds a file that the host does not have, and returns its path.
func (s *Store) addFile(name string, certs certificates) string {
	// A bundle may have no /run of its own, but every sandbox has its own /dev.
	dir := "/run"
	if s.builder.View.Covering(dir).Kind != view.Tmpfs {
		dir = "/dev"
	}
	path := dir + "/cgrun-certificates/" + name + ".pem"
	s.addPEM(path, certs)
	return path
}

func (s *Store) addPEM(path string, certs certificates) {
	if s.request.HasAuthority {
		s.pemFiles[path] = certs
		s.addEntry(path, "")
	} else {
		s.addEntry(path, certs.pem())
	}
}

func (s *Store) addEntry(path, content string) {
	s.builder.View[path] = view.Entry{Kind: view.OwnFile, Path: path, Source: content, IsFile: true, RemountReadOnly: true}
}

func (s *Store) warn(format string, args ...any) {
	s.builder.Warnings = append(s.builder.Warnings, fmt.Sprintf(format, args...))
}
