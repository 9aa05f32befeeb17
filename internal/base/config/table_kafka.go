package config

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"geminga/internal/base/name"
)

// The names of the listeners on kafkaPort and kafkaPortTls.
const (
	KafkaPlain = "PLAINTEXT"
	KafkaTLS   = "SSL"
)

// Kafka holds the settings of Kafka's protocol.
type Kafka struct {
	// Port and TLSPort may be NoPort.
	Port, TLSPort int
	// PortGiven is false if Port is only the default, for which a free one may stand.
	PortGiven        bool
	Namespace        string
	Listeners        []KafkaListener
	Advertised       []KafkaListener
	OffsetsRetention time.Duration
}

// KafkaListener is a named address of Kafka's protocol.
type KafkaListener struct {
	// Name is in upper case. Host and Namespace may be empty.
	Name, Host, Namespace string
	Port                  int
}

// TLS goes by the name, as in Kafka's default map of security protocols.
func (l KafkaListener) TLS() bool { return strings.HasSuffix(l.Name, "SSL") }

// Address returns HOST:PORT.
func (l KafkaListener) Address() string { return net.JoinHostPort(l.Host, strconv.Itoa(l.Port)) }

func (l KafkaListener) String() string {
	return strings.TrimSuffix(l.Name+"://"+l.Address()+"/"+l.Namespace, "/")
}

var kafkaSection = section{"Kafka", []setting{{
	name: "kafkaPort", fallback: "9092",
	value: optionalPort(func(s *Settings) *int { return &s.Kafka.Port }),
	help: "The port of Kafka's protocol. 0 picks a free one, and an empty value means none. If it is not given, a free port stands in when 9092 is taken or brokerServicePort is 0, " +
		"and there is none with kafkaListeners, or when Pulsar's protocol has no plain port.",
}, {
	name:  "kafkaPortTls",
	value: optionalPort(func(s *Settings) *int { return &s.Kafka.TLSPort }),
	help:  "The port of Kafka's protocol over TLS, with the certificate, versions and ciphers of Pulsar's. 0 picks a free one.",
}, {
	name: "kafkaNamespace", fallback: "public/default",
	value: typed(func(s *Settings) *string { return &s.Kafka.Namespace }, "TENANT/NAMESPACE", func(text string) (string, bool) {
		_, err := name.ParseNamespace(text)
		return text, err == nil
	}),
	help: "The namespace of Kafka's topics and groups, unless the listener or the login selects another.",
}, {
	name:  "kafkaListeners",
	value: kafkaListeners(func(s *Settings) *[]KafkaListener { return &s.Kafka.Listeners }, false),
	help:  "More ports for Kafka's protocol, each perhaps with a namespace of its own. One whose name ends in SSL has TLS. A client is sent to each broker's listener of the same name.",
}, {
	name:  "kafkaAdvertisedListeners",
	value: kafkaListeners(func(s *Settings) *[]KafkaListener { return &s.Kafka.Advertised }, true),
	help:  "Where clients reach a listener, if that is not where it is bound, as behind a mapped port. PLAINTEXT names kafkaPort, and SSL names kafkaPortTls.",
}, {
	name: "offsetsRetentionMinutes", fallback: "10080",
	value: number(func(s *Settings) *time.Duration { return &s.Kafka.OffsetsRetention }, minutes, 1, maxMinutes),
	help:  "A Kafka group with no members loses its offsets, and its hold on unread messages, after this time.",
}}}

func kafkaListeners(field func(*Settings) *[]KafkaListener, advertised bool) value {
	form := "NAME://[HOST]:PORT[/TENANT/NAMESPACE]"
	if advertised {
		form = "NAME://HOST:PORT"
	}
	accepts := fmt.Sprintf("at most %d of %s, each with its own name, separated by commas", maxListeners, form)
	v := typed(field, accepts, func(text string) (listeners []KafkaListener, _ bool) {
		for _, item := range items(text) {
			l, ok := parseKafkaListener(item)
			addr, _ := netip.ParseAddr(l.Host) // A host name gives the zero Addr.
			unreachable := l.Host == "" || addr.IsUnspecified() || l.Port == 0
			if _, repeated := FindKafkaListener(listeners, l.Name); !ok || repeated || len(listeners) == maxListeners ||
				advertised && (unreachable || l.Namespace != "") {
				return nil, false
			}
			listeners = append(listeners, l)
		}
		return listeners, true
	})
	v.get = func(s *Settings) string {
		texts := make([]string, len(*field(s)))
		for i, l := range *field(s) {
			texts[i] = l.String()
		}
		return strings.Join(texts, ",")
	}
	return v
}

func parseKafkaListener(text string) (l KafkaListener, ok bool) {
	listenerName, rest, _ := strings.Cut(text, "://")
	address, namespace, _ := strings.Cut(rest, "/")
	host, portText, _ := net.SplitHostPort(address) // On failure there is no port.
	port, portErr := strconv.ParseUint(portText, 10, 16)
	_, addrErr := netip.ParseAddr(host)
	_, namespaceErr := name.ParseNamespace(namespace)
	return KafkaListener{Name: strings.ToUpper(listenerName), Host: host, Namespace: namespace, Port: int(port)},
		listenerNamePattern.MatchString(listenerName) && portErr == nil &&
			(host == "" || addrErr == nil || hostPattern.MatchString(host)) && (namespace == "" || namespaceErr == nil)
}

// FindKafkaListener returns the one with a name, and reports whether there is one.
func FindKafkaListener(listeners []KafkaListener, listenerName string) (KafkaListener, bool) {
	if i := slices.IndexFunc(listeners, func(l KafkaListener) bool { return l.Name == listenerName }); i >= 0 {
		return listeners[i], true
	}
	return KafkaListener{}, false
}

// KafkaPorts returns every listener that is to be bound, each with its host and namespace.
func (s Settings) KafkaPorts() (all []KafkaListener) {
	own := []KafkaListener{{Name: KafkaPlain, Port: s.Kafka.Port}, {Name: KafkaTLS, Port: s.Kafka.TLSPort}}
	for _, l := range append(own, s.Kafka.Listeners...) {
		if l.Port != NoPort {
			l.Host, l.Namespace = cmp.Or(l.Host, s.BindAddress), cmp.Or(l.Namespace, s.Kafka.Namespace)
			all = append(all, l)
		}
	}
	return all
}

// settleKafka opens the default port only where that takes no protection away.
func (l *loader) settleKafka(given []Assignment) error {
	s, k := &l.settings, &l.settings.Kafka
	a, mentioned := assignmentTo(given, "kafkaPort")
	switch k.PortGiven = a.Value != ""; {
	case k.PortGiven:
	case mentioned || len(k.Listeners) > 0 || s.PulsarPort == NoPort:
		k.Port = NoPort
	case s.PulsarPort == 0 || slices.Contains([]int{s.PulsarPort, s.HTTPPort, s.TLS.PulsarPort, s.TLS.HTTPPort, k.TLSPort}, k.Port):
		k.Port = 0
	}
	ports := s.KafkaPorts()
	for i, port := range ports {
		if _, taken := FindKafkaListener(ports[:i], port.Name); taken {
			return fmt.Errorf("kafkaListeners (%s) has a listener %s, which is the name of kafkaPort's or kafkaPortTls's; rename it, or leave that setting out",
				l.sources["kafkaListeners"], port.Name)
		}
	}
	for _, advertised := range k.Advertised {
		if _, bound := FindKafkaListener(ports, advertised.Name); !bound {
			return fmt.Errorf("kafkaAdvertisedListeners (%s) has a listener %s, and no port has that name; use %s for kafkaPort, %s for kafkaPortTls, or a name from kafkaListeners",
				l.sources["kafkaAdvertisedListeners"], advertised.Name, KafkaPlain, KafkaTLS)
		}
	}
	return nil
}
