package gemingatest

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"geminga/internal/app/node"
	"geminga/internal/base/config"
)

// An Option configures a server, or every node of a cluster.
type Option func(*options)

type options struct {
	settings []string // Each is KEY=VALUE.
	logs     []io.Writer
}

// WithSetting gives a value to one of the settings that `geminga help settings`
// lists. A key that geminga does not know, or would not honour, fails the start.
func WithSetting(key, value string) Option {
	return func(o *options) { o.settings = append(o.settings, key+"="+value) }
}

// WithLog copies the log to w, until Close returns. Calls of w do not overlap.
func WithLog(w io.Writer) Option {
	return func(o *options) { o.logs = append(o.logs, w) }
}

func gather(opts []Option) (o options) {
	for _, apply := range opts {
		apply(&o)
	}
	return o
}

// freePorts come before a test's own settings.
func freePorts(mode config.Mode) []string {
	ports := []string{"brokerServicePort=0", "webServicePort=0", "kafkaPort=0"}
	if mode == config.Server {
		ports = append(ports, "bookiePort=0", "metaPort=0", "metaPeerPort=0")
	}
	return ports
}

// loadSettings makes errors of warnings, which nobody would see in a test that passes.
func loadSettings(mode config.Mode, roles node.Roles, sets []string) (config.Settings, error) {
	sources := config.Sources{Host: config.Host{Roles: roles.Sharing()}}
	for _, set := range slices.Concat(freePorts(mode), sets) {
		key, value, _ := strings.Cut(set, "=")
		sources.Flags = append(sources.Flags, config.Assignment{Key: key, Value: value, Source: "WithSetting"})
	}
	s, warnings, err := config.Load(mode, sources)
	if err == nil && len(warnings) > 0 {
		err = errors.New(strings.Join(warnings, "; "))
	}
	if err != nil {
		return s, fmt.Errorf("check the settings: %w", err)
	}
	return s, nil
}
