package castore

import (
	"bytes"
	"encoding/pem"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

const (
	// javaPassword is what every JDK's store has, if it has a password.
	javaPassword = "changeit"
	jksMagic     = "\xfe\xed\xfe\xed"
)

// extendJavaStores replaces the stores of the system's Java, of JAVA_HOME and of each
// java on the PATH. Java reads no CA variable. JAVA_TOOL_OPTIONS could name another store,
// but then Java prints a line at every start.
func (s *Store) extendJavaStores() {
	paths := []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts", "/var/lib/ca-certificates/java-cacerts"}
	var homes []string
	if home := s.request.Command("JAVA_HOME"); filepath.IsAbs(home) {
		homes = append(homes, home)
	}
	for _, dir := range filepath.SplitList(s.request.Command("PATH")) {
		if java, ok := s.findShown(hostfs.Abs(hostfs.Abs(s.builder.Dir.Path, dir), "java")); ok {
			homes = append(homes, filepath.Dir(filepath.Dir(java.path)))
		}
	}
	for _, home := range homes {
		// Java 8 has its runtime in a directory of its own.
		for _, dir := range []string{"lib/security", "jre/lib/security"} {
			paths = append(paths, filepath.Join(home, dir, "cacerts"), filepath.Join(home, dir, "jssecacerts"))
		}
	}
	failed := map[string]bool{}
	for _, path := range paths {
		shown, ok := s.findReplaceable(path)
		if !ok || failed[shown.path] {
			continue
		}
		certs, err := readJavaStore(s.builder.Files, shown.source)
		if err != nil {
			failed[shown.path] = true
			s.warn("Java will not trust the hosts that have secrets: cannot read %s: %v", shown.path, err)
			continue
		}
		s.javaFiles[shown.path] = certs
		s.addEntry(shown.path, "")
	}
}

// readJavaStore returns the trusted certificates of a JKS or PKCS #12 file.
func readJavaStore(files hostfs.Files, path string) (certs certificates, err error) {
	data, err := readFile(files, path)
	if err != nil {
		return nil, err
	}
	add := func(der []byte) { certs = append(certs, &pem.Block{Type: "CERTIFICATE", Bytes: der}) }
	if !bytes.HasPrefix(data, []byte(jksMagic)) {
		// Since Java 18, a JDK's own store has no password.
		parsed, err := pkcs12.DecodeTrustStore(data, "")
		if errors.Is(err, pkcs12.ErrIncorrectPassword) {
			parsed, err = pkcs12.DecodeTrustStore(data, javaPassword)
		}
		for _, cert := range parsed {
			add(cert.Raw)
		}
		return certs, err
	}
	store := keystore.New(keystore.WithOrderedAliases())
	if err := store.Load(bytes.NewReader(data), []byte(javaPassword)); err != nil {
		return nil, err
	}
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			add(entry.Certificate.Content)
		}
	}
	return certs, nil
}

// javaStore returns a JKS file, which every version of Java reads without a password.
func (certs certificates) javaStore() (string, error) {
	store := keystore.New()
	for i, block := range certs {
		entry := keystore.TrustedCertificateEntry{CreationTime: time.Now(), Certificate: keystore.Certificate{Type: "X.509", Content: block.Bytes}}
		if err := store.SetTrustedCertificateEntry("cgrun-"+strconv.Itoa(i), entry); err != nil {
			return "", err
		}
	}
	var file strings.Builder
	err := store.Store(&file, []byte(javaPassword))
	return file.String(), err
}
