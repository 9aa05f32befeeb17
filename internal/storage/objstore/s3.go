package objstore

import (
	"errors"
	"net/url"
)

func newS3(*url.URL, Options) (Store, error) { return nil, errors.ErrUnsupported }
