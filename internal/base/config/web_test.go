package config

import (
	"slices"
	"testing"
)

func TestOriginsAreKeptAsBrowsersSendThem(t *testing.T) {
	var s Settings
	set := byKey[fold("webMessagingAllowedOrigins")].value.set
	want := []string{"https://app.example", "http://localhost:3000", "http://[::1]", "*"}
	if err := set(&s, "HTTPS://App.example:443/, http://localhost:3000,http://[::1]:80,*"); err != nil || !slices.Equal(s.Web.AllowedOrigins, want) {
		t.Errorf("got %q, %v", s.Web.AllowedOrigins, err)
	}
	for _, text := range []string{"app.example", "localhost:3000", "https://app.example/page", "https://*.example", "null", "https://me@app.example", "http://[x"} {
		if set(&s, text) == nil {
			t.Errorf("%q was taken", text)
		}
	}
}
