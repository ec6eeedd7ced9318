package coordinate

import (
	"net/http"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/store"
)

const maxBody = 8 << 10

// Routes returns the coordinate routes.
func (s *Service) Routes() []route.Route {
	reads := []acl.Permission{acl.NodeRead}
	return []route.Route{{
		Pattern: "GET /v1/coordinate/nodes", Doc: "List the nodes' network coordinates",
		Filters: reads, Watch: route.Watching(catalog.Coordinates.Topic()), Shared: true, Handle: s.enabled(list),
	}, {
		Pattern: "GET /v1/coordinate/node/{node...}", Doc: "Read a node's network coordinate",
		Needs: []acl.Need{acl.NodeRead.On("{node}")}, Checks: reads, Handle: s.enabled(read),
		Watch: func(r *route.Request) store.Topic { return catalog.CoordinateTopic(r.PathValue("node")) },
	}, {
		Pattern: "GET /v1/coordinate/datacenters", Doc: "List the servers' network coordinates",
		Filters: reads, Handle: s.enabled(s.datacenters),
	}, {
		Pattern: "PUT /v1/coordinate/update", Doc: "Set the network coordinate of a node in the catalog",
		Checks: []acl.Permission{acl.NodeWrite}, MaxBody: maxBody, Handle: s.enabled(update),
	}, {
		Pattern: "PUT " + reportPath, Doc: "Report the node's network coordinate", For: route.Nodes, MaxBody: maxBody, Handle: s.receive,
	}}
}

func (s *Service) enabled(handle func(*route.Request) (any, error)) func(*route.Request) (any, error) {
	if !s.Disabled {
		return handle
	}
	return func(*route.Request) (any, error) {
		return nil, wire.Errorf(http.StatusUnauthorized, "Coordinate support disabled") // Consul's status and words
	}
}

func list(r *route.Request) (any, error) {
	coords := []*catalog.NodeCoordinate{}
	for coord := range catalog.Coordinates.Scan(r.State, "") {
		if r.FilterRow(acl.NodeRead.OnStored(coord.Node)) {
			coords = append(coords, coord)
		}
	}
	return coords, nil
}

func read(r *route.Request) (any, error) {
	coord := catalog.GetCoordinate(r.State, r.PathValue("node"))
	if coord == nil || !r.Allows(acl.NodeRead.OnStored(coord.Node)) {
		return nil, wire.NotFound("No coordinate for node %.200q", r.PathValue("node"))
	}
	return []*catalog.NodeCoordinate{coord}, nil
}

type area struct {
	Datacenter, AreaID string
	Coordinates        []*catalog.NodeCoordinate
}

func (s *Service) datacenters(r *route.Request) (any, error) {
	_ = r.Require() // the datacenters are public, and may have no server to filter
	if s.WAN != nil {
		return s.wanAreas(r), nil
	}
	lan := area{s.Datacenter, "lan", []*catalog.NodeCoordinate{}}
	for _, server := range catalog.Instances(r.State, catalog.ServerService) {
		if !r.FilterRow(acl.NodeRead.OnStored(server.NodeName())) {
			continue
		}
		if coord := catalog.GetCoordinate(r.State, server.NodeName()); coord != nil {
			lan.Coordinates = append(lan.Coordinates, coord)
		}
	}
	return []area{lan}, nil
}

func (s *Service) wanAreas(r *route.Request) (areas []area) {
	members := s.WAN.Members()
	for _, datacenter := range slices.Sorted(slices.Values(r.Datacenters())) {
		wan := area{datacenter, "wan", []*catalog.NodeCoordinate{}}
		for _, m := range members {
			if m.Tags["dc"] != datacenter {
				continue
			}
			if !r.FilterRow(acl.NodeRead.OnStored(m.Name)) {
				continue
			}
			if at, known := s.WAN.GetCachedCoordinate(m.Name); known {
				wan.Coordinates = append(wan.Coordinates, &catalog.NodeCoordinate{Node: m.Name, Coord: at})
			}
		}
		areas = append(areas, wan)
	}
	return areas
}

func decode(r *route.Request) (coord catalog.NodeCoordinate, err error) {
	if err := r.Decode(&coord); err != nil {
		return coord, err
	}
	if coord.Segment != "" {
		return coord, wire.BadRequest("Invalid segment %.64q: Muster has no network segments", coord.Segment)
	}
	return coord, validate(coord.Coord)
}

func update(r *route.Request) (any, error) {
	coord, err := decode(r)
	if err != nil {
		return nil, err
	}
	if coord.Node == "" {
		return nil, wire.BadRequest("Must provide node")
	}
	if err := r.Require(acl.NodeWrite.On(coord.Node)); err != nil {
		return nil, err
	}
	stored, err := put.Run(r.Context(), r, []catalog.NodeCoordinate{coord})
	if err == nil && stored == 0 {
		err = wire.NotFound("No node is named exactly %.200q: register it first", coord.Node)
	}
	return nil, err
}
