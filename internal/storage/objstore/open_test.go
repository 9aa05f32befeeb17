package objstore

import (
	"strings"
	"testing"
)

func TestURLsHaveOneForm(t *testing.T) {
	for raw, want := range map[string]string{
		"file:///a/b/../c/": "file:///a/c",
		"s3://bucket/":      "s3://bucket",
		"s3://bucket/p/q/?region=r&endpoint=http://localhost:1&path-style=true": "s3://bucket/p/q",
	} {
		if got, err := CleanURL(raw); err != nil || got != want {
			t.Errorf("%s gave %q, %v; want %q", raw, got, err, want)
		}
	}
}

func TestBadURLsAreRefusedUnquoted(t *testing.T) {
	for _, raw := range []string{
		"", "/HUSH", "gs://HUSH", "file://HUSH/dir", "file:HUSH", "file:///", "s3://", "s3://id:HUSH@bucket", "s3://id:HU/HUSH@bucket",
		"s3://bucket:9000/HUSH", "s3://bucket/../HUSH", "s3://bucket?secret=HUSH", "s3://bucket?path-style=HUSH",
		"s3://bucket?endpoint=http://id:HUSH@host", "s3://bucket?endpoint=ftp://HUSH", "s3://b!cket/HUSH", "s3://bucket/%HUSH",
	} {
		if _, err := CleanURL(raw); err == nil || strings.Contains(err.Error(), "HUSH") {
			t.Errorf("%q gave %v", raw, err)
		}
	}
}
