package castore

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

const (
	// maxFileBytes is about twenty times the size of a system's bundle.
	maxFileBytes = 4 << 20
	// maxDirEntries bounds what is read of a directory of certificates.
	maxDirEntries = 2000
)

type certificates []*pem.Block

func readFile(files hostfs.Files, path string) ([]byte, error) {
	data, err := files.ReadHead(path, maxFileBytes+1)
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileBytes>>20)
	}
	return data, err
}

func readPEM(files hostfs.Files, path string) (certificates, error) {
	data, err := readFile(files, path)
	certs := parsePEM(data)
	if err == nil && len(certs) == 0 {
		err = fmt.Errorf("%s has no certificate in PEM form", path)
	}
	return certs, err
}

func parsePEM(data []byte) (certs certificates) {
	// Joining files that were saved on Windows leaves a byte order mark before each certificate.
	data = bytes.ReplaceAll(data, []byte("\ufeff"), nil)
	for {
		var block *pem.Block
		if block, data = pem.Decode(data); block == nil {
			return certs
		}
		if block.Type == "CERTIFICATE" || block.Type == "TRUSTED CERTIFICATE" {
			certs = append(certs, &pem.Block{Type: block.Type, Bytes: block.Bytes})
		}
	}
}

func (certs certificates) pem() string {
	var text strings.Builder
	for _, block := range certs {
		_ = pem.Encode(&text, block)
	}
	return text.String()
}

// hostBundle returns the certificates that the host's system trusts.
func hostBundle(files hostfs.Files) certificates {
	for _, path := range systemBundles() {
		if certs, err := readPEM(files, path); err == nil {
			return certs
		}
	}
	return nil
}

// CallersRoots returns, as PEM, every certificate that the host's system or one of the
// caller's CA variables trusts.
func (s *Store) CallersRoots() []byte {
	b := s.builder
	var paths []string
	for _, name := range fileVariables() {
		if value := s.request.Caller(name); value != "" {
			paths = append(paths, hostfs.Abs(b.Dir.Path, value))
		}
	}
	for _, dir := range filepath.SplitList(s.request.Caller(opensslDirs)) {
		p, _ := b.Files.Resolve(hostfs.Abs(b.Dir.Path, dir))
		for _, entry := range b.Files.List(p.Path, maxDirEntries) {
			paths = append(paths, filepath.Join(p.Path, entry.Name()))
		}
	}
	all, seen := hostBundle(b.Files), map[string]bool{}
	for _, path := range paths {
		certs, _ := readPEM(b.Files, path)
		all = append(all, certs...)
	}
	var distinct certificates
	for _, block := range all {
		if !seen[string(block.Bytes)] {
			seen[string(block.Bytes)], distinct = true, append(distinct, block)
		}
	}
	return []byte(distinct.pem())
}
