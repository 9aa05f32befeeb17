package objstore

import "net/url"

func newDir(at *url.URL, _ Options) Store { panic("not built yet: " + at.String()) }
