package kafka

import (
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

var errTimeout = errors.New("storage or metadata did not answer in time; try again")

// coding gives an error the code that it has in some family of requests.
type coding struct {
	err  error
	code *kerr.Error
}

// codeOf returns the code of the first coding that matches an error, and 0 for nil.
// An error that none matches has the fallback, which should be one that clients retry.
func codeOf(err error, fallback *kerr.Error, codings ...coding) int16 {
	if err == nil {
		return 0
	}
	if coded, ok := errors.AsType[*kerr.Error](err); ok {
		return coded.Code
	}
	for _, known := range codings {
		if errors.Is(err, known.err) {
			return known.code.Code
		}
	}
	return fallback.Code
}

// refusal is an error with one of Kafka's codes, in words of our own.
type refusal struct {
	code *kerr.Error
	why  string
}

func (r refusal) Error() string { return r.why }
func (r refusal) Unwrap() error { return r.code }

// maxMessageBytes keeps a message, which may quote the client, within a Kafka string.
const maxMessageBytes = 4 << 10

// messageOf returns an error as a response's ErrorMessage has it.
func messageOf(err error) *string {
	if err == nil {
		return nil
	}
	text := err.Error()
	return new(strings.ToValidUTF8(text[:min(len(text), maxMessageBytes)], "?"))
}
