package offload

import (
	"testing"

	"geminga/internal/base/config"
)

func TestADirectoryHasOneLocation(t *testing.T) {
	for spelling, want := range map[string]string{"file:///a/b": "file:///a/b", "file:///a/b/": "file:///a/b", "file:///a//./b": "file:///a/b", "": ""} {
		if got := Location(config.OffloadStore{Driver: config.DirectoryDriver, Directory: spelling}); got != want {
			t.Errorf("%q gives %q, want %q", spelling, got, want)
		}
	}
}
