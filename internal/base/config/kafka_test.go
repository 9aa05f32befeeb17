package config_test

import (
	"fmt"
	"strings"
	"testing"

	"geminga/internal/base/config"
)

func TestKafkasPortsFollowFromTheOthers(t *testing.T) {
	const certificate = " tlsCertificateFilePath=c tlsKeyFilePath=k"
	for sets, want := range map[string]string{
		"":                    "[PLAINTEXT://127.0.0.1:9092/public/default]",
		"brokerServicePort=0": "[PLAINTEXT://127.0.0.1:0/public/default]",
		"webServicePort=9092": "[PLAINTEXT://127.0.0.1:0/public/default]",
		"kafkaPort=":          "[]",
		"brokerServicePort= brokerServicePortTls=1" + certificate:                "[]",
		"brokerServicePort= brokerServicePortTls=1 kafkaPortTls=2" + certificate: "[SSL://127.0.0.1:2/public/default]",
		"kafkaListeners=a://:1/t/n,PLAINTEXT://[::]:2 kafkaNamespace=u/m":        "[A://127.0.0.1:1/t/n PLAINTEXT://[::]:2/u/m]",

		"kafkaPort=8080": "must differ",
		"kafkaPort=1 kafkaListeners=PLAINTEXT://:2":    "rename it",
		"kafkaListeners=SASL_SSL://:2":                 "needs a certificate",
		"kafkaListeners=a://:1,A://:2":                 "each with its own name",
		"kafkaListeners=a://:1/tenant":                 "TENANT/NAMESPACE",
		"kafkaAdvertisedListeners=OUT://example.com:1": "no port has that name",
		"kafkaAdvertisedListeners=SSL://0.0.0.0:1":     "NAME://HOST:PORT",
	} {
		s, _, err := config.Load(config.Standalone, config.Sources{Sets: strings.Fields(sets)})
		got := fmt.Sprint(s.KafkaPorts())
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gave %s, want %s", sets, got, want)
		}
	}
}
