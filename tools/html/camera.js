// Zooms and pans the graph. A point of it at `p` is in the viewport at `p * scale + (x, y)`.

const LEAST_LEGIBLE_SCALE = 0.8;
const VIEWPORT_MARGIN = 12;

class Camera {
  constructor(viewport) {
    Object.assign(this, { viewport, x: 0, y: 0, scale: 1 });
    viewport.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    viewport.addEventListener("pointerdown", (event) => this.onPress(event));
    viewport.addEventListener("pointermove", (event) => this.onMove(event));
  }

  panBy(dx, dy) {
    [this.x, this.y] = [this.x + dx, this.y + dy];
    byId("graph").style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
    byId("zoom").textContent = `${Math.round(this.scale * 100)}%`;
  }

  /** The point at (x, y) in the viewport stays where it is. */
  zoomBy(factor, x = this.viewport.clientWidth / 2, y = this.viewport.clientHeight / 2) {
    const before = this.scale;
    this.scale = Math.min(Math.max(before * factor, Math.min(before, 0.02)), 4);
    const growth = this.scale / before - 1;
    this.panBy((this.x - x) * growth, (this.y - y) * growth);
  }

  fit({ width, height }) {
    this.showArea(0, width, height, Math.min(this.scaleAcross(width), this.scaleDown(height), 1.1));
  }

  /** Shows all of a view if that is legible, and otherwise its top. */
  showStart({ top, items }) {
    if (Math.min(this.scaleAcross(top.width), this.scaleDown(top.height)) >= LEAST_LEGIBLE_SCALE)
      return this.fit(top);
    const first = items.filter(
      (item) => !item.children && this.scaleDown(item.top) > LEAST_LEGIBLE_SCALE,
    );
    const left = -maxOf(first, (item) => -item.left, -top.width);
    const width = maxOf(first, (item) => item.left + item.width) - left;
    this.showArea(
      left,
      width,
      top.height,
      Math.min(Math.max(this.scaleAcross(width), 0.65), LEAST_LEGIBLE_SCALE),
    );
  }

  scaleAcross = (width) => (this.viewport.clientWidth - 2 * VIEWPORT_MARGIN) / width;
  scaleDown = (height) => (this.viewport.clientHeight - 2 * VIEWPORT_MARGIN) / height;

  showArea(left, width, height, scale) {
    this.scale = scale;
    this.x = this.viewport.clientWidth / 2 - (left + width / 2) * scale;
    this.y = Math.max((this.viewport.clientHeight - height * scale) / 2, 0);
    this.panBy(0, 0);
  }

  /** Centres an item's box, unless it is already legible and in sight. */
  lookAt({ left, top, box }) {
    const [inner, outer] = [box.getBoundingClientRect(), this.viewport.getBoundingClientRect()];
    const isInside =
      inner.left >= outer.left &&
      inner.right <= outer.right &&
      inner.top >= outer.top &&
      inner.bottom <= outer.bottom;
    if (isInside && this.scale >= LEAST_LEGIBLE_SCALE) return;
    this.scale = Math.max(this.scale, LEAST_LEGIBLE_SCALE);
    this.x = outer.width / 2 - (left + box.offsetWidth / 2) * this.scale;
    this.y = outer.height / 2 - (top + box.offsetHeight / 2) * this.scale;
    this.panBy(0, 0);
  }

  onWheel(event) {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    if (event.shiftKey) return this.panBy(0, -(dy || dx));
    if (Math.abs(dx) > Math.abs(dy)) return this.panBy(-dx, 0);
    // A pinch on a touchpad comes in small steps, with the control key.
    const steps = event.ctrlKey ? Math.max(-150, Math.min(dy * 6, 150)) : dy;
    const { left, top } = this.viewport.getBoundingClientRect();
    this.zoomBy(Math.exp(-steps / 600), event.clientX - left, event.clientY - top);
  }

  onPress({ clientX, clientY }) {
    this.grip = [clientX, clientY];
    this.hasDragged = false;
  }

  onMove({ clientX, clientY, buttons, pointerId, isPrimary }) {
    if (buttons === 0) this.grip = null;
    if (!this.grip || !isPrimary) return;
    const [dx, dy] = [clientX - this.grip[0], clientY - this.grip[1]];
    if (!this.hasDragged && Math.hypot(dx, dy) < 4) return;
    // Capturing also keeps the drag from ending in a click on a box.
    this.viewport.setPointerCapture(pointerId);
    this.hasDragged = true;
    this.grip = [clientX, clientY];
    this.panBy(dx, dy);
  }
}
