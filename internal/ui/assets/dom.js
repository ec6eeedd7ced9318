// Pages describe themselves with h(), and draw() changes only what differs, so that focus,
// selection and scrolling outlast an update. Strings only ever become text nodes.

const SVG = 'http://www.w3.org/2000/svg';
const drawn = new WeakMap(); // an element's last description

// h describes an element: h('a.button', {href}, 'text'). A child that is null or false keeps
// its place, so its siblings stay the same elements. A change of `key` makes a new element.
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
  const data = value === null || value === undefined || value === false ? '' : String(value);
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
  }
  draw(node, children); // first, since a select's value needs its options
  for (const name of Object.keys({ ...before.props, ...props })) assign(node, name, props[name], before.props[name]);
  drawn.set(node, wanted);
  return node;
}

function assign(node, name, value, old) {
  if (name === 'value' || name === 'checked' || name.startsWith('on')) {
    if (node[name] !== value) node[name] = value ?? null;
  } else if (name !== 'key' && value !== old) {
    if (value === null || value === undefined || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? '' : value);
  }
}
