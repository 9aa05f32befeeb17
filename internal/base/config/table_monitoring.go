package config

import "geminga/internal/base/logging"

// Monitoring is how a node shows what it does.
type Monitoring struct {
	LogFormat logging.Format
	ByTopic   bool
	MaxSeries int
}

var monitoringSection = section{"Monitoring", []setting{{
	name: "logFormat", fallback: "text",
	value: oneOf(func(s *Settings) *logging.Format { return &s.Monitoring.LogFormat }, logging.Text, logging.JSON),
	help:  "The form of the log on standard error: lines for people, or one JSON object on each line.",
}, {
	name: "exposeTopicLevelMetricsInPrometheus", fallback: "false",
	value: boolean(func(s *Settings) *bool { return &s.Monitoring.ByTopic }),
	help:  "Give each loaded topic and its subscriptions series of their own in /metrics, where otherwise they are added up by namespace.",
}, {
	name: "metricsMaxSeries", fallback: "50000",
	value: number(func(s *Settings) *int { return &s.Monitoring.MaxSeries }, count, 0, 1_000_000),
	help:  "The most series that a broker gives to namespaces, topics and subscriptions. Those that do not fit are added up.",
}}}
