package etcdstore

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// TLSOptions names PEM files. The zero value means no TLS. The certificate and
// its key are read for each connection, so they may be replaced while in use.
type TLSOptions struct {
	// CAFile holds the authorities to trust. Without it a client trusts the
	// system's.
	CAFile string
	// CertFile and KeyFile are what this node presents.
	CertFile, KeyFile string
}

func (o TLSOptions) enabled() bool { return o != TLSOptions{} }

func (o TLSOptions) certificate() (*tls.Certificate, error) {
	cert, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("load the certificate %s with the key %s: %w", o.CertFile, o.KeyFile, err)
	}
	return &cert, nil
}

func (o TLSOptions) clientConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if o.CAFile != "" {
		pem, err := os.ReadFile(o.CAFile)
		if err != nil {
			return nil, fmt.Errorf("read the CA file: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the CA file %s holds no certificate in PEM form", o.CAFile)
		}
	}
	if (o.CertFile == "") != (o.KeyFile == "") {
		return nil, errors.New("a certificate file and a key file go together; set both or neither")
	}
	if o.CertFile != "" {
		if _, err := o.certificate(); err != nil {
			return nil, err
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return o.certificate() }
	}
	return config, nil
}

// serverConfig admits only clients that the CA has signed. It checks the
// member's own certificate as others will, since they could only refuse it later.
func (o TLSOptions) serverConfig(host string) (*tls.Config, error) {
	if o.CAFile == "" || o.CertFile == "" || o.KeyFile == "" {
		return nil, errors.New("TLS on a metadata member needs a CA file, a certificate file and a key file; set all three")
	}
	client, err := o.clientConfig()
	if err != nil {
		return nil, err
	}
	cert, err := o.certificate()
	if err != nil {
		return nil, err
	}
	chain := x509.NewCertPool()
	for _, der := range cert.Certificate[1:] {
		if intermediate, err := x509.ParseCertificate(der); err == nil {
			chain.AddCert(intermediate)
		}
	}
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if _, err := cert.Leaf.Verify(x509.VerifyOptions{
			DNSName: host, Roots: client.RootCAs, Intermediates: chain, KeyUsages: []x509.ExtKeyUsage{usage},
		}); err != nil {
			return nil, fmt.Errorf("the certificate %s: %w; it must be signed by the CA in %s, name %s, "+
				"and be valid for both servers and clients", o.CertFile, err, o.CAFile, host)
		}
	}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		ClientAuth:     tls.RequireAndVerifyClientCert,
		ClientCAs:      client.RootCAs,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return o.certificate() },
	}, nil
}
