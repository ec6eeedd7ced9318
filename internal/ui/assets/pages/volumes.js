// Dynamic host volumes and CSI volumes, with the allocations that use them.

import { toolbar } from '../action.js';
import { all, call, inNamespace, path } from '../api.js';
import { h } from '../dom.js';
import { address, link, short, to } from '../links.js';
import { box, notice, panel } from '../panel.js';
import { filterBox, table } from '../table.js';
import { badge, chips, count, facts, heading, size, when } from '../widgets.js';
import { allocationTable, newestFirst } from './allocation.js';

export const routes = [
  ['volumes', volumes, 'nomad'],
  ['volumes/(host|csi)/(.+)@([^@]+)', volume, 'nomad'],
];

const clientLink = id => id && link(address.client(id), h('code', short(id)));
const csiStatus = volume => (volume.Schedulable ? badge('ready') : badge('unavailable'));
const healthy = (some, all) => `${some} of ${all} healthy`;

function volumes(page) {
  const list = (title, type, capability, columns) => {
    const feed = page.watch({ api: 'nomad', path: '/v1/volumes', query: { type, namespace: '*' }, needs: [all('nomad.namespace:' + capability)] });
    const common = {
      Volume: row => link(address.volume(type, row.ID, row.Namespace), type === 'host' ? row.Name : row.ID),
      Namespace: row => h('span.name', row.Namespace),
      Plugin: row => h('span.name', row.PluginID),
    };
    return panel(title, feed, () => table(page, {
      name: type + ' volumes', feed, columns: { ...common, ...columns }, text: row => [row.ID, row.Name], none: 'There are none. "muster volume create FILE" makes one.',
    }));
  };
  return [
    heading('Volumes', { actions: filterBox(page, 'Filter volumes') }),
    list('Dynamic host volumes', 'host', 'host-volume-read', {
      Status: row => badge(row.State), Client: row => clientLink(row.NodeID), Capacity: row => row.CapacityBytes > 0 && size(row.CapacityBytes),
    }),
    list('CSI volumes', 'csi', 'csi-list-volume', {
      Status: csiStatus, Claims: row => `${count(row.CurrentWriters, 'writer')}, ${count(row.CurrentReaders, 'reader')}`,
    }),
  ];
}

function volume(page, type, id, namespace) {
  const needs = [inNamespace(type === 'host' ? 'host-volume-read' : 'csi-read-volume', namespace), inNamespace('read-job', namespace)];
  const feed = page.watch({ api: 'nomad', path: path`/v1/volume/${type}/${id}`, query: { namespace }, needs, revealsMore: 'The allocations that use it are hidden.' });
  const remove = (settings, part, done) => ({
    api: 'nomad', tone: 'danger', ...settings,
    run: async () => {
      await call({ api: 'nomad', method: 'DELETE', path: path`/v1/volume/${type}/${id}` + part, query: { namespace } });
      page.go(to('volumes'));
      return done;
    },
  });
  const show = type === 'host' ? hostVolume : csiVolume;
  return [
    heading((type === 'host' && feed.data?.Name) || id, { under: [link(to('volumes'), 'Volumes'), ` · namespace ${namespace}`] }),
    panel('Volume', feed, stored => show(page, stored, remove), 'There is no such volume.'),
    feed.data && box('Used by', allocationTable(page, { partial: feed.partial, data: newestFirst([...(feed.data.Allocations ?? [])]) })),
  ];
}

const modes = ({ RequestedCapabilities: list }) => list?.length > 0 && chips(list.map(one => `${one.AccessMode}, ${one.AttachmentMode}`));

function hostVolume(page, v, remove) {
  const place = [h('code', v.HostPath), ' on the client ', clientLink(v.NodeID)];
  return [
    facts({
      Status: badge(v.State), ID: h('code', v.ID), Client: clientLink(v.NodeID), Path: v.HostPath && h('code', v.HostPath), Plugin: v.PluginID,
      Capacity: v.CapacityBytes > 0 && size(v.CapacityBytes), Modes: modes(v), Created: when(v.CreateTime),
    }),
    toolbar(page, remove({
      label: 'Delete', what: 'delete it', needs: [inNamespace('host-volume-delete', v.Namespace)], title: `Delete the volume ${v.Name}?`,
      body: () => (v.PluginID ? notice('bad', 'All the data in ', place, ' will be deleted, for good.') : h('p', 'It will be forgotten. Its data stays in ', place, '.')),
    }, '', `Deleted ${v.Name}.`)),
  ];
}

function csiVolume(page, v, remove) {
  const write = inNamespace('csi-write-volume', v.Namespace);
  const external = [h('code', v.ExternalID), ` at ${v.Provider || v.PluginID}`];
  return [
    facts({
      Status: csiStatus(v), Name: v.Name, Plugin: v.PluginID, "Provider's ID": h('code', v.ExternalID), Capacity: v.Capacity > 0 && size(v.Capacity), Modes: modes(v),
      Controllers: v.ControllerRequired && healthy(v.ControllersHealthy, v.ControllersExpected), 'Node plugins': healthy(v.NodesHealthy, v.NodesExpected),
    }),
    toolbar(page,
      remove({
        label: 'Deregister', what: 'deregister it', needs: [write], title: `Deregister the volume ${v.ID}?`,
        body: () => h('p', 'Jobs will no longer find it. Its data stays in ', external, '.'),
      }, '', `Deregistered ${v.ID}.`),
      remove({
        label: 'Delete', what: 'delete it', needs: [write, { Permission: 'nomad.plugin:read' }], title: `Delete the volume ${v.ID}?`,
        body: () => notice('bad', 'All the data in ', external, ' will be deleted, for good.'),
      }, '/delete', `Deleted ${v.ID}.`)),
  ];
}
