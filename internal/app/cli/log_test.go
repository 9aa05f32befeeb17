package cli

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestUsersTextCannotForgeALogLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := newLogger(&out, slog.LevelInfo)
		log.Debug("hidden")
		log.Info("ready")
		log.With("topic", "a b=c\nERROR \x1b[0m").Warn("two\nlines", "n", 1)

		now := time.Now().Format("2006-01-02 15:04:05.000")
		want := now + " INFO  ready\n" + now + ` WARN  "two\nlines" topic="a b=c\nERROR \x1b[0m" n=1` + "\n"
		if out.String() != want {
			t.Errorf("got\n%swant\n%s", &out, want)
		}
	})
}
