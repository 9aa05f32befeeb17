package directory

import "geminga/internal/base/formats"

// Address is where a broker listens, and what answers there.
type Address struct {
	Name string `json:"name"`
	// ServiceURL and WebURL are what the broker is known by: its plain ports, or its
	// TLS ones if it has no others. Service and Web say where to send a client.
	ServiceURL    string `json:"serviceUrl"`
	WebURL        string `json:"webUrl"`
	ServiceURLTLS string `json:"serviceUrlTls,omitempty"`
	WebURLTLS     string `json:"webUrlTls,omitempty"`
	// Listeners are service URLs for other networks, by name. Nobody changes the maps.
	Listeners    map[string]string `json:"listeners,omitempty"`
	ListenersTLS map[string]string `json:"listenersTls,omitempty"`
	// NodeAddress is HOST:PORT of the HTTP port, if nodes call it by mutual TLS.
	NodeAddress string `json:"nodeAddress,omitempty"`
	// KafkaID is the broker's number in Kafka's protocol, from 1. The directory gives
	// it one when it first joins with a Kafka listener.
	KafkaID int32 `json:"kafkaId,omitempty"`
	// Kafka has HOST:PORT for each of its Kafka listeners, by name.
	Kafka map[string]string `json:"kafka,omitempty"`
	formats.Build
}

// URLs are a place's addresses without TLS and with it. Either may be empty.
type URLs struct{ Plain, TLS string }

// For returns the one for a client that does or does not use TLS.
func (u URLs) For(tls bool) string {
	if tls {
		return u.TLS
	}
	return u.Plain
}

// Service returns where the clients of a listener reach the Pulsar protocol. The
// empty name stands for the broker's own address.
func (a Address) Service(listener string) URLs {
	if listener != "" {
		return URLs{a.Listeners[listener], a.ListenersTLS[listener]}
	}
	return urlsOf(a.ServiceURL, a.ServiceURLTLS)
}

// Web returns where clients reach the HTTP routes.
func (a Address) Web() URLs { return urlsOf(a.WebURL, a.WebURLTLS) }

func urlsOf(known, tls string) URLs {
	if known == tls {
		return URLs{TLS: tls}
	}
	return URLs{known, tls}
}

// CallURL starts the URL of another broker's request. Whatever TLS there is
// between nodes lies below it, in their way of dialing.
func (a Address) CallURL() string {
	if a.NodeAddress != "" {
		return "http://" + a.NodeAddress
	}
	return a.WebURL
}
