// Redraws by changing only what differs. A node that stays keeps its selection, focus and scroll position.

// Children are paired by data-key, and those that have none by their order.
const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ''}`;

// patch gives parent the wanted children.
export function patch(parent, wanted) {
  const present = Map.groupBy(parent.childNodes, keyOf);
  const nodes = wanted.map((next) => {
    const node = present.get(keyOf(next))?.shift();
    if (node) update(node, next);
    return node ?? next;
  });
  for (const node of [...present.values()].flat()) node.remove();

  // A node that is moved loses focus and selection, so the others move around one that has them.
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place || (isAfter(node, place) && isInUse(node))) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function update(node, next) {
  if (node.isEqualNode(next)) return;
  if (node.nodeType === Node.TEXT_NODE) {
    node.data = next.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!next.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patch(node, [...next.childNodes]);
}

const isAfter = (node, place) => node.parentNode === place?.parentNode
  && Boolean(place.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING);
const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode);
