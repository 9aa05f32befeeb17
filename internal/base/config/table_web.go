package config

import (
	"net/url"
	"strings"
	"time"
)

// Web holds the settings of messaging over WebSocket and REST.
type Web struct {
	Sockets      bool
	MaxFrameSize int64
	PingInterval time.Duration // Each of these two is off unless it is above 0.
	IdleTimeout  time.Duration
	MemorySize   int64
	MaxClients   int
	// AllowedOrigins are as a browser sends them, or "*".
	AllowedOrigins []string
}

const webClientsSetting = "webMessagingMaxClients"

var webSection = section{"WebSocket and REST messaging", []setting{{
	name: "webSocketServiceEnabled", fallback: "true", serverFallback: "false",
	value: boolean(func(s *Settings) *bool { return &s.Web.Sockets }),
	help:  "Whether a broker serves the WebSocket API on its HTTP ports. The REST routes are always served.",
}, {
	name: "webSocketMaxTextFrameSize", fallback: "1048576",
	value: number(func(s *Settings) *int64 { return &s.Web.MaxFrameSize }, inBytes, 1, 2*LargestMessageSize),
	help:  "The largest WebSocket message that a client may send. Base64 makes a payload a third larger.",
}, {
	name: "webSocketPingDurationSeconds", fallback: "30",
	value: number(func(s *Settings) *time.Duration { return &s.Web.PingInterval }, seconds, -1, maxSeconds),
	help:  "How often a socket is pinged. An answer keeps it from being idle. 0 or -1 means never.",
}, {
	name: "webSocketSessionIdleTimeoutMillis", fallback: "300000",
	value: number(func(s *Settings) *time.Duration { return &s.Web.IdleTimeout }, milliseconds, -1, 1000*maxSeconds),
	help:  "A socket that carries nothing for this time is closed. 0 or -1 means never.",
}, {
	name: "webSocketPulsarClientMemoryLimitInMB", fallback: "64", alwaysBounded: true,
	value: number(func(s *Settings) *int64 { return &s.Web.MemorySize }, megabytes, 1, maxMegabytes),
	help:  "The memory for the messages of all WebSocket and REST clients, on their way to and from topics.",
}, {
	name: webClientsSetting, fallback: "2000",
	value: number(func(s *Settings) *int { return &s.Web.MaxClients }, count, 1, maxCount),
	help: "The sockets and REST messaging requests that a broker serves at once. They count towards brokerMaxConnections too. " +
		"Each takes about 200 KiB, so the default falls where memory is short.",
}, {
	name:  "webMessagingAllowedOrigins",
	value: origins(func(s *Settings) *[]string { return &s.Web.AllowedOrigins }),
	help: "The other sites whose pages may use WebSocket and REST messaging, though no other route. " +
		"* means any page that a browser in reach of the broker opens.",
}}}

func origins(field func(*Settings) *[]string) value {
	return typed(field, "origins such as https://app.example or http://localhost:3000, with no path, separated by commas", func(text string) (all []string, ok bool) {
		for _, item := range items(strings.ToLower(text)) {
			item = strings.TrimSuffix(item, "/")
			if u, err := url.Parse(item); item != "*" && (err != nil || u.Host == "" || strings.Contains(item, "*") || item != u.Scheme+"://"+u.Host) {
				return nil, false
			} else if u.Scheme == "http" && u.Port() == "80" || u.Scheme == "https" && u.Port() == "443" { // Browsers leave those out.
				item = strings.TrimSuffix(item, ":"+u.Port())
			}
			all = append(all, item)
		}
		return all, true
	})
}
