package cli

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"path/filepath"
	"testing"
	"time"
)

// tlsSettings makes a certificate for loopback that is its own authority.
func tlsSettings(t *testing.T) []string {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	template.Subject.CommonName = "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	save := func(kind string, der []byte) string {
		return writeFile(t, filepath.Join(t.TempDir(), "file.pem"), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	certFile := save("CERTIFICATE", cert)
	return []string{
		"--set", "metadataStoreTlsTrustCertsFilePath=" + certFile,
		"--set", "metadataStoreTlsCertificateFilePath=" + certFile,
		"--set", "metadataStoreTlsKeyFilePath=" + save("PRIVATE KEY", key),
	}
}

func TestMetadataOverTLS(t *testing.T) {
	t.Parallel()
	ours := tlsSettings(t)
	meta := startNode(t, "meta", append(ours, "--data-dir", t.TempDir())...).ready()
	meta.bookie("trusted", ours...).ready()
	meta.bookie("stranger", tlsSettings(t)...).fails("certificate")
	meta.lists("trusted writable")
}
