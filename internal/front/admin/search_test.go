package admin_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"geminga/internal/front/fronttest"
	"geminga/internal/front/view"
	"geminga/internal/topics/catalog"
)

func BenchmarkSearchAmong100000Topics(b *testing.B) {
	n, made := fronttest.Start(b, fronttest.Options{Brokers: 1}).Nodes[0], 0
	create := func(b *testing.B) {
		if _, err := n.Catalog.CreateTopic(b.Context(), topicNamed(fmt.Sprint("Orders-of-customer-", made)), catalog.TopicSpec{}); err != nil {
			b.Fatal(err)
		}
		made++
	}
	for made < 100_000 {
		create(b)
	}
	search := func(b *testing.B, query string) {
		response, err := http.Get(n.WebURL + "/admin/v2/geminga/topics?" + query)
		if err != nil {
			b.Fatal(err)
		}
		defer func() { _ = response.Body.Close() }()
		var page view.Topics
		if err := json.NewDecoder(response.Body).Decode(&page); err != nil || len(page.Topics) == 0 {
			b.Fatalf("got %d topics, %v", len(page.Topics), err)
		}
	}
	for _, c := range []struct {
		name, query string
		// changes come before each search. The cache remembers those of 500 topics.
		changes int
	}{
		{"first page", "", 0}, {"late page", "after=persistent://public/default/Orders-of-customer-99", 0}, {"text", "search=er-9999", 0},
		{"after a change", "search=er-9999", 1}, {"after many changes", "search=er-9999", 600},
	} {
		b.Run(c.name, func(b *testing.B) {
			search(b, c.query)
			for b.Loop() {
				b.StopTimer()
				for range c.changes {
					create(b)
				}
				b.StartTimer()
				search(b, c.query)
			}
		})
	}
}
