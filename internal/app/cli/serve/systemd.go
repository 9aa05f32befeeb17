package serve

import (
	"log/slog"

	"github.com/coreos/go-systemd/v22/daemon"
)

// tellSystemd ends the start of a unit of Type=notify. Elsewhere it does nothing.
func tellSystemd(log *slog.Logger) {
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		log.Warn("cannot tell systemd that the start is done", "error", err)
	}
}
