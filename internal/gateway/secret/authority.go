package secret

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// issueCertificates makes a certificate authority, and with it a certificate for
// each host of the secrets. It returns the authority's certificate as PEM, and
// drops its key, so that nothing more can ever be signed.
func issueCertificates(secrets []Secret) (authority []byte, byHost map[string]*tls.Certificate, err error) {
	// The authority's name differs in each run, because clients look an issuer up by name.
	root, err := newCertificate(&x509.Certificate{
		Subject: pkix.Name{CommonName: "cgrun sandbox " + rand.Text()[:8]}, IsCA: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return nil, nil, err
	}
	byHost = map[string]*tls.Certificate{}
	for _, s := range secrets {
		for _, host := range s.Hosts {
			template := &x509.Certificate{
				Subject:  pkix.Name{Organization: []string{"cgrun gateway"}},
				KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
			}
			if host.Addr.IsValid() {
				template.IPAddresses = []net.IP{host.Addr.AsSlice()}
			} else {
				template.DNSNames = []string{host.Host}
			}
			if byHost[host.Host], err = newCertificate(template, root); err != nil {
				return nil, nil, err
			}
		}
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw}), byHost, nil
}

// newCertificate gives template a new key, and has issuer sign it. With no issuer it signs itself.
func newCertificate(template *x509.Certificate, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	// A run may be a service that lasts for years, and the clock may be set back meanwhile.
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -7), time.Now().AddDate(10, 0, 0)
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
