package kafka

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group"
	"geminga/internal/topics/catalog"
)

// listGroups answers for the groups that this broker coordinates. Clients ask every broker.
func (c *conn) listGroups(r request, req *kmsg.ListGroupsRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	resp := kmsg.NewPtrListGroupsResponse()
	groups, err := c.visibleGroups(ctx)
	if err != nil {
		// Of the codes for a coordinator, clients retry only some here.
		resp.ErrorCode = kerr.CoordinatorLoadInProgress.Code
		return resp
	}
	slices.SortFunc(groups, func(a, b group.Listing) int { return strings.Compare(a.ID, b.ID) })
	states, types := groupFilter(req.StatesFilter), groupFilter(req.TypesFilter)
	for _, g := range groups {
		if states(g.State) && types(g.Type) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{Group: g.ID, ProtocolType: g.ProtocolType, GroupState: g.State, GroupType: g.Type})
		}
	}
	return resp
}

func (c *conn) visibleGroups(ctx context.Context) (visible []group.Listing, _ error) {
	judge := c.groupJudge()
	var all []group.Listing
	err := judge.judge(ctx, "")
	if err == nil {
		all, err = c.server.opts.Broker.Groups().List(ctx, c.namespace)
	}
	if errors.Is(err, kerr.GroupAuthorizationFailed) || errors.Is(err, catalog.ErrNamespaceNotFound) {
		return nil, nil
	}
	for _, g := range all {
		if err := judge.judge(ctx, g.ID); err == nil {
			visible = append(visible, g)
		} else if !errors.Is(err, kerr.GroupAuthorizationFailed) {
			return nil, err
		}
	}
	return visible, err
}

// groupFilter ignores case. With no words it lets all through.
func groupFilter(words []string) func(string) bool {
	wanted := map[string]bool{}
	for _, word := range words {
		wanted[strings.ToLower(strings.TrimSpace(word))] = true
	}
	return func(word string) bool { return len(wanted) == 0 || wanted[strings.ToLower(word)] }
}
