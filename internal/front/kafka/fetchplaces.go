package kafka

import (
	"time"

	"geminga/internal/topics/topic"
)

const (
	// fetchPlaceAge is how long a connection remembers a partition that it does not fetch.
	fetchPlaceAge = time.Minute
	// fetchRetryPause is the least time between attempts at a partition that cannot be loaded or read.
	fetchRetryPause = time.Second
)

// fetching is the state of one connection.
type fetching struct {
	// places has at most one for each partition that this broker has lately led.
	places map[fetchKey]*fetchPlace
	// wake has a token when one of their readers may have news.
	wake    chan struct{}
	serial  int64 // Of the fetch under way.
	sweptAt time.Time
}

type fetchKey struct {
	topic     [16]byte
	partition int32
}

// fetchPlace is what a connection keeps of a partition from one fetch to the next.
type fetchPlace struct {
	reader *topic.IndexReader // Nil until the partition is loaded.
	serial int64
	usedAt time.Time

	// passedOver counts the fetches in a row in which others have taken its room.
	passedOver int
	// The batch at nextOffset did not fit, and has nextSize bytes.
	nextOffset int64
	nextSize   int
	// swell is by what factor entries last grew when they were converted, if they did.
	swell int
	// coldSince is when its reads began to give up waiting for an object store, if the last did.
	coldSince time.Time

	// Until retryAt, failure answers for the offset failedAt or, with no reader, for any.
	failure  error
	failedAt int64
	retryAt  time.Time
}

func (s *fetching) begin(now time.Time) {
	if s.places == nil {
		s.places, s.wake = map[fetchKey]*fetchPlace{}, make(chan struct{}, 1)
	}
	if s.serial++; now.Sub(s.sweptAt) < fetchPlaceAge {
		return
	}
	s.sweptAt = now
	for key, place := range s.places {
		if now.Sub(place.usedAt) >= fetchPlaceAge {
			place.closeReader()
			delete(s.places, key)
		}
	}
}

// placeIn returns nil if this fetch has already asked for it.
func (s *fetching) placeIn(t kafkaTopic, partition int32, now time.Time) *fetchPlace {
	key := fetchKey{t.ID, partition}
	place := s.places[key]
	if place == nil {
		place = &fetchPlace{}
		s.places[key] = place
	} else if place.serial == s.serial {
		return nil
	}
	place.serial, place.usedAt = s.serial, now
	return place
}

func (p *fetchPlace) closeReader() {
	if p.reader != nil {
		p.reader.Close()
		p.reader = nil
	}
}

// closeFetching is called once, after the socket is closed.
func (c *conn) closeFetching() {
	for _, place := range c.fetching.places {
		place.closeReader()
	}
}
