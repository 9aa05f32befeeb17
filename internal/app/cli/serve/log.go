package serve

import (
	"io"
	"log/slog"

	"google.golang.org/grpc/grpclog"

	"geminga/internal/base/config"
	"geminga/internal/base/logging"
)

// startLogging returns the logger of a command that has settings. If that writes JSON, it
// also takes what would otherwise reach standard error as plain text.
func startLogging(stderr io.Writer, s config.Settings, level slog.Leveler) *slog.Logger {
	logger := logging.New(stderr, s.Monitoring.LogFormat, level)
	if s.Monitoring.LogFormat == logging.JSON {
		slog.SetDefault(logger) // Package log follows.
		grpcErrors := slog.NewLogLogger(logger.Handler(), slog.LevelError).Writer()
		grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, grpcErrors))
	}
	return logger
}
