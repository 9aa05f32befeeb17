package config

import (
	"strings"
	"testing"
)

func TestOffloadSettingsAreRefusedWithoutShowingSecrets(t *testing.T) {
	for given, want := range map[string]string{
		"managedLedgerOffloadDriver=azureblob":                              "azureblob",
		"managedLedgerOffloadDriver=S3":                                     "s3ManagedLedgerOffloadBucket",
		"managedLedgerOffloadDriver=filesystem":                             "fileSystemURI",
		"s3ManagedLedgerOffloadCredentialSecret=hunter2":                    "AWS chain",
		"s3ManagedLedgerOffloadServiceEndpoint=http://me:hunter2@127.0.0.1": "AWS chain",
	} {
		key, value, _ := strings.Cut(given, "=")
		_, _, err := Load(Standalone, Sources{Environment: []string{"GEMINGA_" + key + "=" + value}})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", key, err, want)
		}
	}
}
