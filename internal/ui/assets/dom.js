// Pages describe themselves with h(), and draw() changes only what differs, so that focus,
// selection and scrolling outlast an update. Strings only ever become text nodes.

const SVG = 'http://www.w3.org/2000/svg';
const OWN_PROPS = ['key', 'mounted', 'foreign'];
const drawn = new WeakMap(); // an element's last description

// h describes an element: h('a.button', {href}, 'text'). A child that is null or false keeps
// its place, so its siblings stay the same elements. A change of `key` makes a new element.
// `mounted` is called with a new element once it is in the page. An element with `foreign` keeps the children that others give it.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const hasProps = children[0]?.constructor === Object;
  const props = hasProps ? { ...children.shift() } : {};
  if (classes.length) props.class = [...classes, props.class ?? ''].join(' ').trim();
  return new Description(tag, props, children.flat(Infinity));
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

// textOf returns the text that a description shows, with a space between its parts.
export function textOf(content) {
  if (content instanceof Description) return textOf(content.children);
  if (Array.isArray(content)) return content.map(textOf).join(' ');
  return plainText(content);
}

const plainText = value => (value === null || value === undefined || value === false ? '' : String(value));

export function draw(parent, children) {
  let node = parent.firstChild;
  for (const child of children) {
    const next = node?.nextSibling;
    const fresh = child instanceof Description ? element(parent, node, child) : text(node, child);
    if (!node) parent.append(fresh);
    else if (fresh !== node) node.replaceWith(fresh);
    node = next;
  }
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function text(node, value) {
  const data = plainText(value);
  if (node?.nodeType !== Node.TEXT_NODE) return document.createTextNode(data);
  if (!data.startsWith(node.data)) node.data = data;
  else if (data.length > node.length) node.appendData(data.slice(node.length)); // keeps a selection in a growing log
  return node;
}

function element(parent, node, wanted) {
  const { tag, props, children } = wanted;
  let before = node && drawn.get(node);
  if (before?.tag !== tag || before.props.key !== props.key) {
    const isSVG = tag === 'svg' || parent.namespaceURI === SVG;
    node = isSVG ? document.createElementNS(SVG, tag) : document.createElement(tag);
    before = { props: {} };
    if (props.mounted) queueMicrotask(() => node.isConnected && props.mounted(node));
  }
  if (!props.foreign) draw(node, children); // first, since a select's value needs its options
  for (const name of Object.keys({ ...before.props, ...props })) assign(node, name, props[name], before.props[name]);
  drawn.set(node, wanted);
  return node;
}

function assign(node, name, value, old) {
  if (name === 'value' || name === 'checked' || name.startsWith('on')) {
    if (node[name] !== value) node[name] = value ?? null;
  } else if (!OWN_PROPS.includes(name) && value !== old) {
    if (value === null || value === undefined || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? '' : value);
  }
}
