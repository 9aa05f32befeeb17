package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// checkRecords wants every record of the metadata store to decode.
func (s *Server) checkRecords() error {
	for from := ""; ; {
		request, err := http.NewRequest(http.MethodGet, s.HTTPURL+"/admin/v2/geminga/metadata/records?from="+from, nil)
		if err != nil {
			return err
		}
		if s.Token != "" {
			request.Header.Set("Authorization", "Bearer "+s.Token)
		}
		response, err := s.httpClient().Do(request)
		if err != nil {
			return err
		}
		var page struct {
			Records      []struct{ Key, Problem string }
			Next, Reason string
		}
		if err := errors.Join(json.NewDecoder(response.Body).Decode(&page), response.Body.Close()); err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("list the metadata: %d %s", response.StatusCode, page.Reason)
		}
		for _, r := range page.Records {
			if r.Problem != "" {
				return fmt.Errorf("the record %q: %s; see internal/cluster/records", r.Key, r.Problem)
			}
		}
		if from = page.Next; from == "" {
			return nil
		}
	}
}
