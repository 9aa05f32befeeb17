package logging

import (
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestUsersTextCannotForgeALogLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := New(&out, Text, slog.LevelInfo)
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

func TestJSONHasOneFlatObjectOnEachLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := New(&out, JSON, slog.LevelInfo)
		log.Debug("hidden")
		log.With("topic", "a\"\nb").Warn("two\nlines", "n", 1, "after", 90*time.Second, "error", errors.New("no"), "level", 3,
			"address", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1})

		want := `{"time":"` + time.Now().Format(time.RFC3339Nano) + `","level":"WARN","msg":"two\nlines","topic":"a\"\nb",` +
			`"n":1,"after":"1m30s","error":"no","level_":3,"address":"127.0.0.1:1"}` + "\n"
		if out.String() != want {
			t.Errorf("got\n%swant\n%s", &out, want)
		}
	})
}
