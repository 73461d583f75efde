package castore

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"slices"
	"strings"
	"testing"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox/fakehost"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/view"
)

const (
	systemBundle = "/etc/ssl/certs/ca-certificates.crt"
	privateKey   = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n"
)

func certificate(t *testing.T, name string) *x509.Certificate {
	t.Helper()
	public, key, _ := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	must.Do(t, err)
	cert, err := x509.ParseCertificate(der)
	must.Do(t, err)
	return cert
}

func pemOf(t *testing.T, name string) string {
	t.Helper()
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate(t, name).Raw}))
}

// names lists the certificates' subjects, in order of the alphabet.
func names(t *testing.T, certs certificates) string {
	t.Helper()
	var all []string
	for _, block := range certs {
		cert, err := x509.ParseCertificate(block.Bytes)
		must.Do(t, err)
		all = append(all, cert.Subject.CommonName)
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

type noGuard struct{}

func (noGuard) Discover()      {}
func (noGuard) Protect() error { return nil }

type scene struct {
	files           []string
	policy          view.Policy
	command, caller map[string]string
	hasAuthority    bool
}

// A built scene has the content of every file that the store has added.
type built struct {
	*Store
	t     *testing.T
	files map[string]string
}

func (s scene) build(t *testing.T) built {
	t.Helper()
	host := fakehost.New(append(s.files, "/w/p/", "/home/ann/", "/usr/bin/", systemBundle+" = "+pemOf(t, "system"))...)
	b := view.New(host, s.policy, view.Caller{UID: fakehost.UID, Home: "/home/ann", AccountHome: "/home/ann", CurrentDir: "/"}, "/w/p")
	must.Do(t, b.AddDefaults(noGuard{}, nil, func() []hostfs.Private { return nil }))
	store := Add(b, Request{
		Command: func(name string) string { return s.command[name] }, Caller: func(name string) string { return s.caller[name] },
		Inherit: true, HasAuthority: s.hasAuthority,
	})
	must.Do(t, b.Finish("/w/p"))
	files, err := store.Files([]byte(pemOf(t, "run")))
	must.Do(t, err)
	for path, e := range b.View {
		if e.Kind == view.OwnFile && e.Source != "" {
			files[path] = e.Source
		}
	}
	return built{store, t, files}
}

// trusts says what a variable is: the certificates of its copy, or else its value.
func (b built) trusts(name string) string {
	for _, entry := range b.Variables {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			if content, isCopy := b.files[value]; isCopy {
				return names(b.t, parsePEM([]byte(content)))
			}
			return value
		}
	}
	return ""
}

func TestAVariableWorksInTheSandboxOrIsNamed(t *testing.T) {
	company := pemOf(t, "company")
	files := []string{
		"/home/ann/ca.pem = " + privateKey + company, "/home/ann/key.pem = " + privateKey,
		"/home/ann/windows.pem = \ufeff" + strings.ReplaceAll(company+"\ufeff"+pemOf(t, "second"), "\n", "\r\n"),
		"/home/ann/huge.pem = " + company + strings.Repeat("\n", maxFileBytes),
		"/home/ann/link -> /etc/company.pem", "/etc/company.pem = " + company, "/etc/hidden.pem = " + company, "/w/p/planted -> /home/ann/key.pem",
	}
	for value, want := range map[string]struct{ trusts, warning string }{
		"/home/ann/ca.pem":      {"company", ""},
		"/home/ann/windows.pem": {"company second", ""},
		"/home/ann/link":        {"company", ""},
		"/etc/company.pem":      {"/etc/company.pem", ""},
		"/etc/hidden.pem":       {"", "which the sandbox hides"},
		"planted":               {"", "has no certificate"},
		"/home/ann/huge.pem":    {"", "larger than 4 MiB"},
		"/home/ann/absent":      {"", "does not exist"},
	} {
		env := map[string]string{"PIP_CERT": value}
		for _, s := range []scene{{caller: env}, {command: env, caller: map[string]string{"PIP_CERT": systemBundle}}} {
			s.files, s.policy.Hidden = files, []string{"/etc/hidden.pem"}
			b := s.build(t)
			warnings := strings.Join(b.builder.Warnings, "\n")
			if got := b.trusts("PIP_CERT"); got != want.trusts || !strings.Contains(warnings, want.warning) || strings.Contains(warnings, "PIP_CERT") != (want.warning != "") {
				t.Errorf("%s gives %q and the warnings %q, want %q", value, got, warnings, want)
			}
			for path, content := range b.files {
				if strings.Contains(content, "PRIVATE") || path == systemBundle {
					t.Errorf("%s: the sandbox has %s: %s", value, path, content)
				}
			}
		}
	}
}

func TestADirectoryIsPassedOnOnlyIfItIsShown(t *testing.T) {
	s := scene{files: []string{"/home/ann/certs/a.0 = " + pemOf(t, "company")}, caller: map[string]string{opensslDirs: "/etc/ssl/certs:/home/ann/certs"}}
	if b := s.build(t); b.trusts(opensslDirs) != "" || len(b.builder.Warnings) != 1 || !strings.Contains(b.builder.Warnings[0], "ReadOnly=/home/ann/certs") {
		t.Errorf("got %q and %q", b.Variables, b.builder.Warnings)
	}
	s.policy.ReadOnly = []string{"/home/ann/certs"}
	if b := s.build(t); b.trusts(opensslDirs) != s.caller[opensslDirs] || len(b.builder.Warnings) > 0 {
		t.Errorf("got %q and %q", b.Variables, b.builder.Warnings)
	}
}

func TestTheRunsAuthorityIsAddedToWhatWasTrusted(t *testing.T) {
	b := scene{
		hasAuthority: true,
		files:        []string{"/home/ann/ca.pem = " + pemOf(t, "company"), "/etc/pip.pem = " + pemOf(t, "pip"), "/w/p/own.pem = " + pemOf(t, "own"), "/d/a.0 = " + pemOf(t, "dir")},
		caller:       map[string]string{opensslFile: "/home/ann/ca.pem", "PIP_CERT": "/etc/pip.pem", "DENO_CERT": "/absent", opensslDirs: "/d"},
		command:      map[string]string{"AWS_CA_BUNDLE": "own.pem"},
	}.build(t)
	for name, want := range map[string]string{
		opensslFile: "company run", "PIP_CERT": "pip run", "AWS_CA_BUNDLE": "own run", nodeFile: "run",
		"CURL_CA_BUNDLE": "company run system", "DENO_CERT": "company run system",
	} {
		if got := b.trusts(name); got != want {
			t.Errorf("%s trusts %q, want %q", name, got, want)
		}
	}
	if got := names(t, parsePEM([]byte(b.files[systemBundle]))); got != "run system" {
		t.Errorf("the system's bundle has %q", got)
	}
	// What the command alone was told to trust does not decide who is sent a secret.
	if got := names(t, parsePEM(b.CallersRoots())); got != "company dir pip system" {
		t.Errorf("the gateway trusts %q", got)
	}
}

func TestAnImageKeepsItsOwnCertificates(t *testing.T) {
	b := scene{
		hasAuthority: true, policy: view.Policy{Rootfs: "/image"},
		files:  []string{"/image/etc/ssl/cert.pem -> /usr/ca.pem", "/image/usr/ca.pem = " + pemOf(t, "image"), "/image/etc/pip.pem = " + pemOf(t, "wrong"), "/etc/pip.pem = " + pemOf(t, "pip")},
		caller: map[string]string{"PIP_CERT": "/etc/pip.pem"},
	}.build(t)
	if got := names(t, parsePEM([]byte(b.files["/usr/ca.pem"]))); got != "image run" || b.trusts(opensslFile) != got || b.trusts("PIP_CERT") != "pip run" {
		t.Errorf("the image's bundle has %q, %s %q and PIP_CERT %q", got, opensslFile, b.trusts(opensslFile), b.trusts("PIP_CERT"))
	}
}

func TestEachJavaStoreGetsTheAuthority(t *testing.T) {
	jks, err := parsePEM([]byte(pemOf(t, "jks"))).javaStore()
	must.Do(t, err)
	open, err := pkcs12.Passwordless.EncodeTrustStore([]*x509.Certificate{certificate(t, "open")}, "")
	must.Do(t, err)
	locked, err := pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{certificate(t, "locked")}, javaPassword)
	must.Do(t, err)
	b := scene{hasAuthority: true, command: map[string]string{"JAVA_HOME": "/opt/8", "PATH": "/usr/bin:/opt/bad/bin:/w/p/jdk/bin:/home/ann/jdk/bin"}, files: []string{
		"/etc/ssl/certs/java/cacerts = " + jks,
		"/usr/bin/java -> /opt/21/bin/java", "/opt/21/bin/java", "/opt/21/lib/security/cacerts = " + string(open),
		"/opt/8/jre/lib/security/cacerts = " + string(locked),
		"/opt/bad/bin/java", "/opt/bad/lib/security/cacerts = nonsense",
		"/w/p/jdk/bin/java", "/w/p/jdk/lib/security/cacerts = " + jks,
		"/home/ann/jdk/bin/java", "/home/ann/jdk/lib/security/cacerts = " + jks,
	}}.build(t)
	want := map[string]string{"/etc/ssl/certs/java/cacerts": "jks run", "/opt/21/lib/security/cacerts": "open run", "/opt/8/jre/lib/security/cacerts": "locked run"}
	for path, trusted := range want {
		certs, err := readJavaStore(fakehost.New("/store = "+b.files[path]), "/store")
		if got := names(t, certs); got != trusted {
			t.Errorf("%s has %q, %v", path, got, err)
		}
	}
	if warnings := b.builder.Warnings; len(b.javaFiles) != len(want) || len(warnings) != 1 || !strings.Contains(warnings[0], "/opt/bad/") {
		t.Errorf("%d stores are replaced, with the warnings %q", len(b.javaFiles), warnings)
	}
}
