package nomadcmd

import (
	"fmt"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var poolCommand = &command.Command{
	Name:    "pool",
	Summary: "Manage node pools",
	Sub: []*command.Command{
		{
			Name:     "apply",
			Args:     "FILE",
			Summary:  "Create or replace a node pool",
			Help:     "FILE, or - for standard input, holds a node_pool block with the pool's name, or its JSON.",
			Examples: []string{"gpu.nomad.hcl"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, applyPool),
		},
		{
			Name:     "list",
			Summary:  "List node pools",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup:    sharedOnly(formats|paged, func(c *call) error { return poolView.list(c, c.api.NodePools().List) }),
		},
		{
			Name:     "info",
			Args:     "POOL",
			Summary:  "Describe a node pool",
			Examples: []string{"gpu"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, onPool(func(c *call, p *api.NodePool) error {
				return show(c, p, nil, func(c *call, p *api.NodePool) {
					c.fields("Name", p.Name, "Description", p.Description)
					c.section("Metadata", p.Meta)
				})
			})),
		},
		{
			Name:     "jobs",
			Args:     "POOL",
			Summary:  "List the jobs in a node pool",
			Examples: []string{"gpu"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats|paged, onPool(func(c *call, p *api.NodePool) error {
				return jobView(c).list(c, of(p.Name, c.api.NodePools().ListJobs))
			})),
		},
		{
			Name:     "nodes",
			Args:     "POOL",
			Summary:  "List the nodes in a node pool",
			Examples: []string{"gpu"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(verbose|formats|paged, onPool(func(c *call, p *api.NodePool) error {
				return nodeView(c).list(c, of(p.Name, c.api.NodePools().ListNodes))
			})),
		},
		{
			Name:     "delete",
			Args:     "POOL",
			Summary:  "Delete a node pool that nothing uses",
			Examples: []string{"gpu"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(noShared, func(c *call) error {
				_, err := c.api.NodePools().Delete(c.Arg(0), nil)
				return c.printSuccess(err, "Successfully deleted node pool %q!", c.Arg(0))
			}),
		},
	},
}

var poolView = view[*api.NodePool]{
	empty:  "No node pools found",
	header: "Name|Description",
	row:    func(p *api.NodePool) row { return row{p.Name, p.Description} },
}

func onPool(run func(*call, *api.NodePool) error) action {
	return func(c *call) error {
		name := func(p *api.NodePool) string { return p.Name }
		p, err := search[*api.NodePool]{noun: "node pool", view: poolView, id: name, fetch: c.api.NodePools().List}.find(c, c.Arg(0))
		if err != nil {
			return err
		}
		return run(c, p)
	}
}

func applyPool(f *command.Flags) action {
	asJSON := f.Bool("json", false, "Insist that the file is JSON")
	return func(c *call) error {
		text, err := c.file(c.Arg(0))
		if err != nil {
			return err
		}
		pool, err := decodePool(c.Arg(0), text, *asJSON)
		if err != nil {
			return err
		}
		_, err = c.api.NodePools().Register(&pool, nil)
		return c.printSuccess(err, "Successfully applied node pool %q!", pool.Name)
	}
}

func decodePool(path, text string, asJSON bool) (pool api.NodePool, err error) {
	if isJSON(text) {
		return decodeSpec[api.NodePool](path, text)
	}
	if asJSON {
		return pool, fmt.Errorf("-json was given, but %s is not JSON", path)
	}
	file, err := decodeSpec[struct {
		Pools map[string]api.NodePool `key:"node_pool"`
	}](path, text)
	if err == nil && len(file.Pools) != 1 {
		err = fmt.Errorf("%s: want one node_pool block, not %d", path, len(file.Pools))
	}
	for name, block := range file.Pools {
		pool = block
		pool.Name = name
	}
	return pool, err
}
