package config

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrNoNodeTrust is the remedy for a node that must not take strangers for nodes.
var ErrNoNodeTrust = errors.New("put the output of `openssl rand -base64 32` in a file, and name it on every node with nodeSecretFilePath, " +
	"or set nodeTlsTrustCertsFilePath with a certificate and a key")

var tls13Ciphers = []uint16{tls.TLS_AES_128_GCM_SHA256, tls.TLS_AES_256_GCM_SHA384, tls.TLS_CHACHA20_POLY1305_SHA256}

// ServesTLS reports whether clients have a TLS port.
func (s Settings) ServesTLS() bool {
	return s.TLS.HTTPPort != NoPort || s.servesPulsarTLS() || slices.ContainsFunc(s.KafkaPorts(), KafkaListener.TLS)
}

func (s Settings) servesPulsarTLS() bool {
	return s.TLS.PulsarPort != NoPort || slices.ContainsFunc(s.BindAddresses, func(l Listener) bool { return l.TLS })
}

// settleTLS closes the plain ports that were asked to be, and refuses what could
// not give the protection that it seems to. given is the winning assignments.
func (l *loader) settleTLS(given []Assignment) error {
	l.closePlainPorts(given)
	return cmp.Or(l.settleKafka(given), l.checkPortsDiffer(), l.checkClientTLS(), l.settleHandshakes(), l.checkNodeTrust(given))
}

func assignmentTo(given []Assignment, key string) (Assignment, bool) {
	i := slices.IndexFunc(given, func(a Assignment) bool { return fold(a.Key) == fold(key) })
	if i < 0 {
		return Assignment{}, false
	}
	return given[i], true
}

// closePlainPorts gives an empty port Pulsar's meaning if TLS takes its place.
// Otherwise it means the default, as any empty value does.
func (l *loader) closePlainPorts(given []Assignment) {
	s := &l.settings
	for _, p := range []struct {
		name     string
		port     *int
		replaced bool
	}{{"brokerServicePort", &s.PulsarPort, s.servesPulsarTLS()}, {"webServicePort", &s.HTTPPort, s.TLS.HTTPPort != NoPort}} {
		switch a, ok := assignmentTo(given, p.name); {
		case !ok || a.Value != "":
		case p.replaced:
			*p.port = NoPort
		case s.ServesTLS():
			l.warn("%s (%s) is empty, but the plain port %d stays open, since nothing takes its place; set %[1]sTls", p.name, a.Source, *p.port)
		}
	}
}

func (l *loader) checkPortsDiffer() error {
	s := &l.settings
	names := []string{"brokerServicePort", "webServicePort", "brokerServicePortTls", "webServicePortTls", "kafkaPort", "kafkaPortTls"}
	ports := []int{s.PulsarPort, s.HTTPPort, s.TLS.PulsarPort, s.TLS.HTTPPort, s.Kafka.Port, s.Kafka.TLSPort}
	for i, port := range ports {
		if first := slices.Index(ports, port); port > 0 && first < i {
			return fmt.Errorf("%s and %s must differ", l.cite(names[first], port), l.cite(names[i], port))
		}
	}
	return nil
}

func (l *loader) checkClientTLS() error {
	const noPort = "%s asks for TLS, and no port has it; set brokerServicePortTls and webServicePortTls, or set it to false"
	switch t, serves := l.settings.TLS, l.settings.ServesTLS(); {
	case !serves && t.Demanded:
		return fmt.Errorf(noPort, l.cite("tlsEnabled", true))
	case !serves && t.RequireClientCert:
		return fmt.Errorf(noPort, l.cite("tlsRequireTrustedClientCertOnConnect", true))
	case serves && (t.CertFile == "" || t.KeyFile == ""):
		port := "bindAddresses"
		for _, name := range []string{"kafkaListeners", "kafkaPortTls", "webServicePortTls", "brokerServicePortTls"} {
			if l.sources[name] != "" {
				port = name
			}
		}
		return fmt.Errorf("%s (%s) asks for TLS, which needs a certificate; set tlsCertificateFilePath and tlsKeyFilePath", port, l.sources[port])
	case t.RequireClientCert && t.CAFile == "":
		return fmt.Errorf("%s needs the authorities to trust; set tlsTrustCertsFilePath", l.cite("tlsRequireTrustedClientCertOnConnect", true))
	}
	return nil
}

func (l *loader) settleHandshakes() error {
	if !l.settings.ServesTLS() {
		return nil
	}
	pulsar, http := &l.settings.TLS.Pulsar, &l.settings.TLS.HTTP
	versions, ciphers := "webServiceTlsProtocols", "webServiceTlsCiphers"
	if http.Versions == nil {
		http.Versions, versions = pulsar.Versions, "tlsProtocols"
	}
	if http.Ciphers == nil {
		http.Ciphers, ciphers = pulsar.Ciphers, "tlsCiphers"
	}
	return cmp.Or(l.settleHandshake(pulsar, "tlsProtocols", "tlsCiphers"), l.settleHandshake(http, versions, ciphers))
}

// settleHandshake drops the versions that have no cipher suite.
func (l *loader) settleHandshake(h *Handshake, versions, ciphers string) error {
	if h.Ciphers == nil {
		return nil
	}
	var usable []uint16
	for _, suite := range h.Ciphers {
		version := uint16(tls.VersionTLS12)
		if slices.Contains(tls13Ciphers, suite) {
			version = tls.VersionTLS13
		}
		if (h.Versions == nil || slices.Contains(h.Versions, version)) && !slices.Contains(usable, version) {
			usable = append(usable, version)
		}
	}
	if h.Versions = usable; usable == nil {
		return fmt.Errorf("%s (%s) has no suite for the versions in %s (%s); add one", ciphers, l.sources[ciphers], versions, l.sources[versions])
	}
	partial := slices.ContainsFunc(tls13Ciphers, func(suite uint16) bool { return !slices.Contains(h.Ciphers, suite) })
	warning := fmt.Sprintf("%s (%s) is not honoured for TLS 1.3, whose three suites are all allowed", ciphers, l.sources[ciphers])
	if partial && slices.Contains(usable, tls.VersionTLS13) && !slices.Contains(l.warnings, warning) {
		l.warnings = append(l.warnings, warning)
	}
	return nil
}

func (l *loader) checkNodeTrust(given []Assignment) error {
	t := l.settings.TLS
	files := []string{"nodeTlsTrustCertsFilePath", "nodeTlsCertificateFilePath", "nodeTlsKeyFilePath"}
	set := slices.IndexFunc(files, func(name string) bool { return l.sources[name] != "" })
	unset := slices.IndexFunc(files, func(name string) bool { return l.sources[name] == "" })
	switch {
	case set >= 0 && t.NodeSecretFile != "":
		return fmt.Errorf("nodeSecretFilePath (%s) and %s (%s) do the same job; set only one of them",
			l.sources["nodeSecretFilePath"], files[set], l.sources[files[set]])
	case set >= 0 && unset >= 0:
		return fmt.Errorf("%s (%s) is no use without %s; set all three of its kind, or none", files[set], l.sources[files[set]], files[unset])
	case t.NodeTrust() || l.mode == Standalone:
		return nil
	}
	// Pulsar's own ways to protect the traffic between nodes. Node trust does their job.
	keys := []string{"bookkeeperTLSClientAuthentication", "tlsClientAuthentication", "bookkeeperClientAuthenticationPlugin", "bookieAuthProviderFactoryClass"}
	if l.settings.ServesTLS() {
		keys = append(keys, "brokerClientTlsEnabled")
	}
	for _, key := range keys {
		if a, _ := assignmentTo(given, key); a.Value != "" && !strings.EqualFold(a.Value, "false") {
			return fmt.Errorf("%s (%s) asks for TLS or authentication between nodes, which geminga sets up in its own way; %w", a.Key, a.Source, ErrNoNodeTrust)
		}
	}
	return nil
}
