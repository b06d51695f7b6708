// Draws a scene of partsight.reports.viewer_scene: partsight.createViewer(element, scene, {onPick}).
// It fills the element, and returns {select(featureIndex or null), setFeatures(features, selectedIndices), reset(), dispose()}.
// A scene may paint its model with `triangleColours`: base64, three bytes a triangle.
(() => {
  "use strict";
  const HALF_VIEW_SIZE = 0.52; // Half the view's shorter side, in scene radii. The model's own radius is a half.
  const SPLAT_DIAMETER = 2.6; // In point spacings: discs this wide leave no gaps.
  const MAX_PIN_COUNT = 6; // As many as the verdict lists in its reasons.
  const ANCHOR_COUNT = 12; // Surface points tried per pin: some of a hole's wall shows from most directions.
  const OCCLUSION_MARGIN = 0.002; // In scene radii: exceeds the error of 16-bit positions, and is thinner than a wall.
  const MAX_DRAG_PIN_TIME_MS = 25; // If the occlusion tests take longer, pins are hidden during a drag.
  const PIN_HEIGHT_PX = 52;
  const PIN_LABEL_SIZE_PX = [90, 20]; // About the width and height of a label such as "distance 12".
  const GREY = [184, 186, 194];
  const STATUS_COLOURS = { pass: "#17703a", fail: "#b3201a", missing: "#b3201a", "not-seen": "#855600" };
  const LABEL_CSS = "position:absolute;pointer-events:none;white-space:nowrap;font:12px system-ui,sans-serif;";

  const SHADING_GLSL = `
    vec3 shade(vec3 colour, vec3 normal, float selected) {
      float light = 0.58 + 0.45 * abs(dot(normalize(normal), vec3(-0.26, 0.44, 0.86)));
      return mix(vec3(0.93), colour, 0.22 + 0.78 * selected) * light;
    }`;
  const FRAGMENT_SHADER = `
    varying vec3 outputColour;
    #ifdef DISC
    varying vec3 viewNormal;
    #endif
    void main() {
      #ifdef DISC
      vec2 uv = (gl_PointCoord - 0.5) * vec2(1.0, -1.0);
      if (length(vec3(uv, dot(uv, viewNormal.xy) / max(abs(viewNormal.z), 0.3))) > 0.5) discard;
      #endif
      gl_FragColor = vec4(outputColour, 1.0);
    }`;
  const MESH_VERTEX_SHADER = `${SHADING_GLSL}
    attribute vec3 colour; attribute float selected; varying vec3 outputColour;
    void main() {
      outputColour = shade(colour, normalMatrix * normal, selected);
      gl_Position = projectionMatrix * modelViewMatrix * vec4(position, 1.0);
    }`;
  // Discs lie on the surface, but are drawn a little towards the eye, or the model would cut into them.
  const POINT_VERTEX_SHADER = `${SHADING_GLSL}
    attribute vec3 colour; attribute float selected; uniform float size, depthOffset; varying vec3 outputColour, viewNormal;
    void main() {
      viewNormal = normalMatrix * normal;
      vec4 viewPosition = modelViewMatrix * vec4(position, 1.0);
      viewPosition.z += viewNormal.z > -0.05 ? depthOffset : -depthOffset;
      outputColour = shade(colour, viewNormal, selected);
      gl_PointSize = size;
      gl_Position = projectionMatrix * viewPosition;
    }`;
  const LINE_VERTEX_SHADER = `
    uniform float depthOffset; varying vec3 outputColour;
    void main() {
      vec4 viewPosition = modelViewMatrix * vec4(position, 1.0);
      viewPosition.z += 2.4 * depthOffset + 0.001;
      outputColour = vec3(0.2, 0.23, 0.28);
      gl_Position = projectionMatrix * viewPosition;
    }`;

  const decodeArray = (text, Type) => new Type(Uint8Array.from(atob(text ?? ""), (c) => c.charCodeAt(0)).buffer);
  const decodePositions = (text) => Float32Array.from(decodeArray(text, Int16Array), (value) => value / 32767);
  const formatSigned = (value, digits) => (value > 0 ? "+" : "") + Number(value.toFixed(digits));

  function appendDiv(parent, css, text = "") {
    const child = parent.appendChild(document.createElement("div"));
    child.style.cssText = css;
    child.textContent = text;
    return child;
  }

  function createGeometry(attributes) {
    const buffer = new THREE.BufferGeometry();
    for (const [name, [values, width]] of Object.entries(attributes)) {
      buffer.setAttribute(name, new THREE.BufferAttribute(values, width, !(values instanceof Float32Array)));
    }
    return buffer;
  }

  function buildShapes(scene, uniforms) {
    const createMaterial = (vertexShader, defines = {}) =>
      new THREE.ShaderMaterial({ vertexShader, fragmentShader: FRAGMENT_SHADER, uniforms, defines, side: THREE.DoubleSide });
    const vertices = decodePositions(scene.vertices);
    const expandVertices = (text) => {
      const indices = decodeArray(text, Uint32Array);
      return new Float32Array(3 * indices.length).map((_, offset) => vertices[3 * indices[Math.floor(offset / 3)] + (offset % 3)]);
    };
    const createSelection = (positions) => [new Float32Array(positions.length / 3).fill(1), 1];
    const [triangles, points] = [expandVertices(scene.triangles), decodePositions(scene.points)];
    const triangleColours = decodeArray(scene.triangleColours, Uint8Array);
    const colours = new Uint8Array(triangles.length).map((_, offset) => triangleColours[3 * Math.floor(offset / 9) + (offset % 3)] ?? GREY[offset % 3]);
    const solid = createGeometry({ position: [triangles, 3], colour: [colours, 3], selected: createSelection(triangles) });
    const mesh = new THREE.Mesh(solid, createMaterial(MESH_VERTEX_SHADER));
    mesh.geometry.computeVertexNormals();
    const cloud = createGeometry({
      position: [points, 3],
      normal: [decodeArray(scene.normals, Int8Array), 3],
      colour: [decodeArray(scene.colours, Uint8Array), 3],
      selected: createSelection(points),
    });
    return {
      mesh,
      cloud: new THREE.Points(cloud, createMaterial(POINT_VERTEX_SHADER, { DISC: 1 })),
      lines: new THREE.LineSegments(createGeometry({ position: [expandVertices(scene.edges), 3] }), createMaterial(LINE_VERTEX_SHADER)),
    };
  }

  function addLegend(element, scene) {
    const stops = scene.stops.map(([position, colour]) => `rgb(${colour}) ${25 * (position + 2)}%`);
    const css = `${LABEL_CSS}left:10px;bottom:34px;width:12px;height:150px;background:linear-gradient(to top,${stops})`;
    const bar = appendDiv(element, css);
    for (const step of [-2, -1, 0, 1, 2]) {
      const text = `${formatSigned(step * scene.tolerance, 4)}${step === 2 ? " mm" : ""}`;
      appendDiv(bar, `position:absolute;left:17px;bottom:${25 * (step + 2)}%;translate:0 50%`, text);
    }
    appendDiv(element, `${LABEL_CSS}left:10px;bottom:6px;padding-left:5px;border-left:12px solid rgb(${GREY})`, "not seen");
  }

  class Viewer {
    constructor(element, scene, onPick) {
      Object.assign(this, { element, scene, onPick, selected: null, anchorsByFeature: new WeakMap(), pinTimeMs: 0, isDragging: false });
      this.renderer = new THREE.WebGLRenderer({ antialias: true, alpha: true, preserveDrawingBuffer: true });
      this.uniforms = { size: { value: 1 }, depthOffset: { value: (scene.spacing ?? 0) / scene.radius } };
      this.shapes = buildShapes(scene, this.uniforms);
      this.world = new THREE.Scene().add(...Object.values(this.shapes));
      this.camera = new THREE.OrthographicCamera(-1, 1, 1, -1, -4, 4);
      this.deviations = decodeArray(scene.deviations, Float32Array);
      this.faces = { mesh: decodeArray(scene.triangleFaces, Uint32Array), cloud: decodeArray(scene.pointFaces, Uint32Array) };

      element.style.position = "relative";
      element.style.overflow = "hidden";
      this.canvas = element.appendChild(this.renderer.domElement);
      this.canvas.style.cssText = "display:block;width:100%;height:100%;object-fit:contain;touch-action:none;cursor:grab";
      this.canvas.tabIndex = 0;
      if (scene.stops) addLegend(element, scene);
      this.pins = appendDiv(element, "");
      this.reading = appendDiv(element, `${LABEL_CSS}top:6px;left:8px;padding:2px 6px;background:#fffd`);
      this.reading.className = "partsight-reading";
      this.addListeners();
      this.reset();
      this.observer = new ResizeObserver(() => this.renderScene());
      this.observer.observe(element);
    }

    reset() {
      this.camera.position.set(0, 0, 0);
      this.camera.zoom = 1;
      this.lookFrom(this.scene.towards);
    }

    select(index) {
      this.highlightFeature(index);
      if (index === null) return this.renderScene();
      this.camera.position.set(0, 0, 0);
      this.camera.zoom = 1;
      this.lookFrom(this.scene.features[index].towards);
    }

    // Replace the scene's features and the selection, without moving the camera.
    setFeatures(features, selectedIndices) {
      this.scene = { ...this.scene, features };
      this.highlightFeature(selectedIndices.at(-1) ?? null, selectedIndices);
      this.renderScene();
    }

    dispose() {
      this.observer.disconnect();
      this.renderer.dispose();
      this.renderer.forceContextLoss();
      this.element.replaceChildren();
    }

    lookFrom(towards) {
      this.camera.up.set(0, 0.05, 1);
      this.camera.lookAt(new THREE.Vector3(...towards).negate());
      this.renderScene();
    }

    highlightFeature(index, highlightedIndices = [index]) {
      this.selected = index;
      const faces = highlightedIndices.flatMap((other) => this.scene.features[other]?.faces ?? []);
      for (const [name, perFace] of [["mesh", 3], ["cloud", 1]]) {
        const attribute = this.shapes[name].geometry.attributes.selected;
        attribute.array.forEach((_, offset) => {
          attribute.array[offset] = !faces.length || faces.includes(this.faces[name][Math.floor(offset / perFace)]);
        });
        attribute.needsUpdate = true;
      }
    }

    // The scene's length of one CSS pixel.
    get pixelSize() {
      return (2 * HALF_VIEW_SIZE) / this.camera.zoom / Math.min(this.element.clientWidth, this.element.clientHeight);
    }

    renderScene() {
      const { clientWidth: width, clientHeight: height } = this.element;
      if (!width || !height) return;
      const [half, pixelRatio] = [(this.pixelSize * this.camera.zoom) / 2, Math.max(devicePixelRatio, 1.5)];
      Object.assign(this.camera, { left: -width * half, right: width * half, top: height * half, bottom: -height * half });
      this.camera.updateProjectionMatrix();
      this.renderer.setDrawingBufferSize(width, height, pixelRatio);
      this.uniforms.size.value = Math.max(1.5, (SPLAT_DIAMETER * this.uniforms.depthOffset.value * pixelRatio) / this.pixelSize);
      this.renderer.render(this.world, this.camera);
      this.drawPins(width, height);
    }

    // Pins are placed in fractions of the box's shorter side, which still holds when printing reshapes it.
    drawPins(width, height) {
      const { features } = this.scene;
      const faults = (this.scene.faults ?? []).slice(0, MAX_PIN_COUNT).map((index) => features[index]);
      this.pins.style.cssText = `position:absolute;inset:0;margin:auto;max-height:100%;max-width:100%;aspect-ratio:${width}/${height};pointer-events:none`;
      this.pins.replaceChildren();
      if (this.isDragging && this.pinTimeMs > MAX_DRAG_PIN_TIME_MS) return;
      const [startTime, labelPositions, pinBoxes] = [performance.now(), [], []];
      const isOccluded = this.createOcclusionTest();
      const findVisibleAnchor = (feature) => this.getAnchors(feature).find((anchor) => !isOccluded(anchor));
      for (const feature of this.selected === null ? faults : [features[this.selected]]) {
        const point = findVisibleAnchor(feature)?.clone().project(this.camera);
        if (!point) continue;
        const [x, y] = [(point.x * width) / 2, (point.y * height) / 2];
        const [labelWidth, labelHeight] = PIN_LABEL_SIZE_PX;
        let pinHeight = PIN_HEIGHT_PX;
        const overlapsLabel = ([otherX, otherY]) => Math.abs(otherX - x) < labelWidth && Math.abs(otherY - y - pinHeight) < labelHeight;
        while (labelPositions.some(overlapsLabel)) pinHeight += labelHeight / 2;
        labelPositions.push([x, y + pinHeight]);
        pinBoxes.push({ x: x + labelWidth / 2, y: y + pinHeight - labelHeight / 2, width: labelWidth, height: labelHeight });
        const colour = STATUS_COLOURS[feature.status] ?? "#3a4250";
        const css = `${LABEL_CSS}left:${50 + 50 * point.x}%;bottom:${50 + 50 * point.y}%;height:${pinHeight}px;border-left:1.5px solid ${colour}`;
        appendDiv(appendDiv(this.pins, css), `padding:1px 6px;color:white;background:${colour}`, feature.name).className = "partsight-pin";
      }
      const balloonGroups = features.flatMap((feature, index) => {
        const balloons = (feature.balloons ?? []).filter(({ isStated }) => isStated || index === this.selected);
        if (!balloons.length) return [];
        const anchor = findVisibleAnchor(feature);
        const point = (anchor ?? this.getAnchors(feature)[0]).clone().project(this.camera);
        return { balloons, x: (point.x * width) / 2, y: (point.y * height) / 2, isOccluded: !anchor };
      });
      window.partsight.drawBalloons(this.pins, balloonGroups, { width, height, occupiedBoxes: pinBoxes, colours: STATUS_COLOURS });
      this.pinTimeMs = performance.now() - startTime;
    }

    // Return the points at which the pin of `feature` may be drawn, best first: its centre, then points of its surface.
    getAnchors(feature) {
      if (!this.anchorsByFeature.has(feature)) {
        const centre = new THREE.Vector3(...feature.centre).sub(new THREE.Vector3(...this.scene.centre)).divideScalar(this.scene.radius);
        const surfacePoints = feature.faces.length ? this.sampleFaces(feature.faces) : this.findDeviatingPoints();
        surfacePoints.sort((a, b) => a.distanceToSquared(centre) - b.distanceToSquared(centre));
        this.anchorsByFeature.set(feature, [centre, ...surfacePoints.slice(0, ANCHOR_COUNT)]);
      }
      return this.anchorsByFeature.get(feature);
    }

    // Return the centroids of up to ANCHOR_COUNT triangles of `faces`.
    sampleFaces(faces) {
      const [faceSet, positions] = [new Set(faces), this.shapes.mesh.geometry.attributes.position];
      const triangles = [...this.faces.mesh.keys()].filter((triangle) => faceSet.has(this.faces.mesh[triangle]));
      const getVertex = (index) => new THREE.Vector3().fromBufferAttribute(positions, index);
      return triangles
        .filter((_, index) => index % Math.ceil(triangles.length / ANCHOR_COUNT) === 0)
        .map((triangle) => getVertex(3 * triangle).add(getVertex(3 * triangle + 1)).add(getVertex(3 * triangle + 2)).divideScalar(3));
    }

    // Return the scan points that exceed the tolerance, since the centre of a dent lies inside the model.
    findDeviatingPoints() {
      const positions = this.shapes.cloud.geometry.attributes.position;
      return [...this.deviations.keys()]
        .filter((index) => Math.abs(this.deviations[index]) > this.scene.tolerance)
        .map((index) => new THREE.Vector3().fromBufferAttribute(positions, index));
    }

    // Return a function that tests whether the model hides a point. The triangles are transformed to camera space
    // once, on first use, so that most are rejected by comparisons alone: a drawing can have a hundred balloons.
    createOcclusionTest() {
      const matrix = this.camera.matrixWorldInverse;
      let corners = null;
      return (point) => {
        corners ??= this.shapes.mesh.geometry.attributes.position.clone().applyMatrix4(matrix).array;
        const { x, y, z } = point.clone().applyMatrix4(matrix);
        for (let offset = 0; offset < corners.length; offset += 9) {
          const ax = corners[offset] - x, bx = corners[offset + 3] - x, cx = corners[offset + 6] - x;
          if (ax * bx > 0 && ax * cx > 0) continue;
          const ay = corners[offset + 1] - y, by = corners[offset + 4] - y, cy = corners[offset + 7] - y;
          const u = bx * cy - by * cx, v = cx * ay - cy * ax, w = ax * by - ay * bx; // Unnormalised barycentric coordinates.
          if (u * v < 0 || v * w < 0 || u * w < 0) continue;
          const surfaceZ = (u * corners[offset + 2] + v * corners[offset + 5] + w * corners[offset + 8]) / (u + v + w);
          if (surfaceZ > z + OCCLUSION_MARGIN) return true;
        }
        return false;
      };
    }

    // Return the nearest visible point under the pointer, its deviation and its feature index.
    pickAt(event) {
      const [box, caster] = [this.canvas.getBoundingClientRect(), new THREE.Raycaster()];
      const [x, y] = [(2 * (event.clientX - box.left)) / box.width - 1, 1 - (2 * (event.clientY - box.top)) / box.height];
      caster.setFromCamera({ x, y }, this.camera);
      caster.ray.recast(-2);
      const pickRadius = (caster.params.Points.threshold = Math.max(this.uniforms.depthOffset.value, 2 * this.pixelSize));
      const [meshHit] = caster.intersectObject(this.shapes.mesh);
      const hits = caster.intersectObject(this.shapes.cloud);
      const depth = Math.min(meshHit?.distance ?? Infinity, hits[0]?.distance ?? Infinity) + 2 * pickRadius;
      const [hit] = hits.filter(({ distance }) => distance < depth).sort((a, b) => a.distanceToRay - b.distanceToRay);
      const face = hit ? this.faces.cloud[hit.index] : this.faces.mesh[meshHit?.faceIndex];
      const point = (hit ?? meshHit)?.point.toArray().map((value, axis) => value * this.scene.radius + this.scene.centre[axis]);
      const index = this.scene.features.findIndex(({ faces }) => faces.length === 1 && faces[0] === face);
      return { point, deviation: this.deviations[hit?.index], index: index < 0 ? null : index };
    }

    showReadout(event) {
      const { point, deviation, index } = this.pickAt(event);
      const value = deviation === undefined ? this.scene.stops && "not seen" : `${formatSigned(deviation, 3)} mm`;
      const labels = [value, this.scene.features[index]?.name, point && `at ${point.map((item) => item.toFixed(1)).join(", ")}`];
      this.reading.textContent = point ? labels.filter(Boolean).join(" · ") : "";
      return index;
    }

    moveCamera(right, down, isPan) {
      if (isPan) this.camera.translateX(-right * this.pixelSize).translateY(down * this.pixelSize);
      else this.camera.rotateY(-right / 120).rotateX(-down / 120);
      this.renderScene();
    }

    zoomBy(factor) {
      this.camera.zoom = Math.min(Math.max(this.camera.zoom * factor, 0.5), 40);
      this.renderScene();
    }

    addListeners() {
      const pointers = new Map();
      const computeDistance = (one, other) => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY);
      let dragDistance = 0;
      this.canvas.onpointerdown = (event) => {
        dragDistance = pointers.size ? Infinity : 0;
        pointers.set(event.pointerId, event);
        this.canvas.setPointerCapture(event.pointerId);
      };
      this.canvas.onpointermove = (event) => {
        const last = pointers.get(event.pointerId);
        if (!last) return void this.showReadout(event);
        const other = [...pointers.values()].find((item) => item !== last);
        const [right, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
        pointers.set(event.pointerId, event);
        dragDistance += computeDistance(event, last);
        this.isDragging = true;
        if (!other) return this.moveCamera(right, down, event.shiftKey || event.buttons > 1);
        this.zoomBy(computeDistance(event, other) / Math.max(computeDistance(last, other), 1));
        this.moveCamera(right / 2, down / 2, true);
      };
      this.canvas.onlostpointercapture = () => {
        this.isDragging = false;
        this.renderScene();
      };
      this.canvas.onpointerup = (event) => {
        if (!pointers.delete(event.pointerId) || dragDistance > 4) return;
        this.highlightFeature(this.showReadout(event));
        this.renderScene();
        this.onPick?.(this.selected);
      };
      this.canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
      this.canvas.onpointerleave = () => (this.reading.textContent = "");
      this.canvas.ondblclick = () => this.reset();
      this.canvas.oncontextmenu = (event) => event.preventDefault();
      this.canvas.onwheel = (event) => {
        event.preventDefault();
        this.zoomBy(event.deltaY < 0 ? 1.15 : 1 / 1.15);
      };
      this.canvas.onkeydown = (event) => {
        const step = { ArrowLeft: [-20, 0], ArrowRight: [20, 0], ArrowUp: [0, -20], ArrowDown: [0, 20] }[event.key];
        if (step) this.moveCamera(...step, event.shiftKey);
        else if (event.key === "+" || event.key === "-") this.zoomBy(event.key === "+" ? 1.15 : 1 / 1.15);
        else return;
        event.preventDefault();
      };
    }
  }

  function createViewer(element, scene, { onPick } = {}) {
    if (document.createElement("canvas").getContext("webgl2")) return new Viewer(element, scene, onPick);
    appendDiv(element, "padding:1em", "The colour map needs WebGL 2, which this browser has switched off.");
    return { select() {}, setFeatures() {}, reset() {}, dispose: () => element.replaceChildren() };
  }

  window.partsight = { ...window.partsight, createViewer };
})();
