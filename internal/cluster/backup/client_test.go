package backup

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

// answering is a server that gives the status and body of each answer.
type answering func(*http.Request) (int, string)

func (a answering) Do(r *http.Request) (*http.Response, error) {
	status, body := a(r)
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func TestAClientAsksOnlyForWhatABrokenAnswerLacked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		endings := []string{"", `{"value":{"ind`, `{"status":503,"reason":"later"}`}
		client := NewClient(answering(func(r *http.Request) (int, string) {
			var asked []Partition
			if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
				t.Fatal(err)
			}
			line, _ := json.Marshal(Line[Point]{Value: &Point{Partition: asked[0]}})
			return http.StatusOK, string(line) + endings[len(asked)%len(endings)]
		}), "http://broker")
		var asked, got []Partition
		for i := range 2 * clientAttempts {
			asked = append(asked, Partition{Index: i})
		}
		err := client.Points(t.Context(), "id", asked, func(p Point) error { got = append(got, p.Partition); return nil })
		if err != nil || !slices.Equal(got, asked) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

func TestAClientRepeatsOnlyWhatIsSafeAndMayHelp(t *testing.T) {
	const item = `{"value":{}}`
	errVisit := errors.New("the visit failed")
	for _, tc := range []struct {
		status   int
		body     string
		visit    error
		want     error
		requests int
	}{
		{503, `{"reason":"later"}`, nil, nil, clientAttempts},
		{502, `<html>`, nil, nil, clientAttempts},
		{200, ``, nil, io.ErrUnexpectedEOF, clientAttempts},
		{200, item, nil, io.ErrUnexpectedEOF, 1},
		{200, item, errVisit, errVisit, 1},
		{200, item + `{"status":422,"reason":"bad"}`, nil, ErrUnreadable, 1},
		{404, `{"reason":"none"}`, nil, ErrNotFound, 1},
		{401, `{"reason":"who"}`, nil, ErrDenied, 1},
		{501, `{"reason":"older"}`, nil, ErrDenied, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			requests := 0
			client := NewClient(answering(func(*http.Request) (int, string) { requests++; return tc.status, tc.body }), "http://broker")
			err := client.Catalog(t.Context(), Scope{}, func(Item) error { return tc.visit })
			if err == nil || tc.want != nil && !errors.Is(err, tc.want) || requests != tc.requests {
				t.Errorf("%d %s gave %v after %d requests", tc.status, tc.body, err, requests)
			}
		})
	}
}

func TestNoPrefixOfAFramedObjectPassesForWhole(t *testing.T) {
	var sent bytes.Buffer
	frames := Framer{&sent}
	for _, piece := range []string{"one", "", "two"} {
		if _, err := io.WriteString(frames, piece); err != nil {
			t.Fatal(err)
		}
	}
	if err := frames.Finish(nil); err != nil {
		t.Fatal(err)
	}
	whole := bytes.TrimSpace(sent.Bytes())
	for n := range len(whole) + 1 {
		got, err := io.ReadAll(&unframer{body: io.NopCloser(bytes.NewReader(whole[:n]))})
		if (err == nil) != (n == len(whole)) || errors.Is(err, io.ErrUnexpectedEOF) || err == nil && string(got) != "onetwo" {
			t.Errorf("%d of %d bytes gave %q, %v", n, len(whole), got, err)
		}
	}
}
